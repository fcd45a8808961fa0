flare_add_test(waiting_test descriptor_test.cc pool_test.cc when_any_test.cc)
target_link_libraries(waiting_test PRIVATE flare_fiber)
