flare_add_program(redis_tour redis_tour.cc)
target_link_libraries(redis_tour PRIVATE flare::redis)
