# Tests that run other programs: those in build/bin, and peers from the distribution.

flare_add_test(fleet_test etcd_server.cc etcd_test.cc fleet_test.cc)
target_link_libraries(fleet_test PRIVATE flare::flare echo_proto)
target_compile_definitions(fleet_test PRIVATE FLARE_ECHO_SERVER="$<TARGET_FILE:server>")
add_dependencies(fleet_test server)

add_test(NAME Example.Fleet COMMAND fleet)
set_tests_properties(Example.Fleet PROPERTIES TIMEOUT ${test_timeout_s})
