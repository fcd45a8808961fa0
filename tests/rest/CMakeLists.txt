flare_add_test(rest_test plain_routes_test.cc)
target_link_libraries(rest_test PRIVATE flare::flare)
