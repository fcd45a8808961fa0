# What travels with a call and what runs around it, on every protocol and in process.
flare_add_test(middleware_test details_test.cc interceptor_test.cc metadata_test.cc)
target_link_libraries(middleware_test PRIVATE flare::flare rpc_test_proto)

if(FLARE_BUILD_PROGRAMS)
  flare_add_test(example_mock_test "${PROJECT_SOURCE_DIR}/example/testing/mock_test.cc")
  target_link_libraries(example_mock_test PRIVATE archive_proto echo_proto GTest::gmock)

  add_test(NAME Example.Errors COMMAND errors)
  set_tests_properties(Example.Errors PROPERTIES TIMEOUT ${test_timeout_s} PASS_REGULAR_EXPRESSION
    "2: done\ntake 5: only 3 are left\ntake -1: count is negative\ntake 0: something went wrong")
endif()
