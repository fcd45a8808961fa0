# Tests that run other programs: those in build/bin, and peers from the distribution.

flare_add_test(fleet_test etcd_access_test.cc etcd_server.cc etcd_test.cc fleet_test.cc)
target_link_libraries(fleet_test PRIVATE flare::flare echo_proto)
target_compile_definitions(fleet_test PRIVATE FLARE_ECHO_SERVER="$<TARGET_FILE:server>")
add_dependencies(fleet_test server)

add_test(NAME Example.Fleet COMMAND fleet)
set_tests_properties(Example.Fleet PROPERTIES TIMEOUT ${test_timeout_s})

flare_add_test(example_echo_test "${PROJECT_SOURCE_DIR}/example/testing/echo_test.cc")
target_link_libraries(example_echo_test PRIVATE flare::flare echo_proto)

flare_add_test(extending_test extending_test.cc)
target_link_libraries(extending_test PRIVATE greeter_proto line_protocol)

set(groups Calls)
if(NOT FLARE_SANITIZE)  # A sanitizer's own memory would swamp the figures.
  list(APPEND groups Memory)
endif()
foreach(group ${groups})
  add_test(NAME Processes.${group} COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/calls_test.py"
                                           "$<TARGET_FILE_DIR:server>" ${group})
  set_tests_properties(Processes.${group} PROPERTIES TIMEOUT ${test_timeout_s})
endforeach()

add_subdirectory(grpc)
