flare_add_program(http_server server.cc)
target_link_libraries(http_server PRIVATE echo_serve)

flare_add_program(http_client client.cc)
