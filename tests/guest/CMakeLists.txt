# For tools/checks/guest. ctest does not run these, as they change the settings of their kernel.
if(FLARE_SANITIZE)
  return()
endif()

flare_add_program(guest_test binding_test.cc guard_test.cc guest.cc huge_pages_test.cc
                  quota_test.cc)
target_compile_options(guest_test PRIVATE -O0)
target_link_libraries(guest_test PRIVATE echo_proto test_support)

# The echo server, with the allocator that a user's program has by default.
add_executable(server_on_glibc "${PROJECT_SOURCE_DIR}/example/echo/server.cc")
flare_enable_warnings(server_on_glibc)
target_link_libraries(server_on_glibc PRIVATE echo_proto echo_serve echo_workload)
