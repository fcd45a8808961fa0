# Traces, logs, and live changes.

flare_add_test(operations_test trace_test.cc live_test.cc ../rpc/fixture.cc)
target_link_libraries(operations_test PRIVATE rpc_test_proto flare::flare)

flare_add_program(operations_subject subject.cc)
target_compile_options(operations_subject PRIVATE -O0)
target_link_libraries(operations_subject PRIVATE rpc_test_proto)

set(suites AccessLog Settings)
find_program(FLARE_CHROMEDRIVER chromedriver)
if(FLARE_CHROMEDRIVER AND NOT FLARE_SANITIZE)
  list(APPEND suites Browser)
endif()
foreach(suite IN LISTS suites)
  add_test(NAME Operations.${suite}
           COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/operations_test.py"
                   $<TARGET_FILE:operations_subject> ${suite})
  set_tests_properties(Operations.${suite} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()

if(TARGET flare::redis)
  target_link_libraries(operations_subject PRIVATE flare::redis)
  target_compile_definitions(operations_subject PRIVATE WITH_REDIS)
  add_test(NAME Operations.Otlp
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/otlp_test" $<TARGET_FILE:operations_subject>
                   "${CMAKE_CURRENT_BINARY_DIR}/venv")
  set_tests_properties(Operations.Otlp PROPERTIES TIMEOUT ${test_timeout_s} SKIP_RETURN_CODE 77)
endif()
