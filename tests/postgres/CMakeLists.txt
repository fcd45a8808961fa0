# Making a cluster takes longer than these tests do, so each suite is one process that shares one.
add_executable(postgres_test cluster.cc failure_test.cc statement_test.cc)
flare_enable_warnings(postgres_test)
target_compile_options(postgres_test PRIVATE -O0)
target_link_libraries(postgres_test PRIVATE flare::postgres echo_proto test_support
                      GTest::gtest_main)
foreach(suite Statements Failures)
  add_test(NAME Postgres.${suite} COMMAND postgres_test --gtest_filter=${suite}.*)
  set_tests_properties(Postgres.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()
