flare_add_test(redis_test redis_server.cc redis_test.cc)
target_link_libraries(redis_test PRIVATE flare::redis)
add_dependencies(redis_test redis_tour)
set_property(SOURCE redis_test.cc APPEND PROPERTY COMPILE_DEFINITIONS
             REDIS_TOUR="$<TARGET_FILE:redis_tour>")
