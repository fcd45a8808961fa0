flare_add_proto(echo_proto echo.proto)

add_library(echo_workload STATIC workload.cc)
target_link_libraries(echo_workload PUBLIC flare::flare)
flare_enable_warnings(echo_workload)

add_library(echo_serve STATIC serve.cc)
target_link_libraries(echo_serve PUBLIC flare::flare)
flare_enable_warnings(echo_serve)

flare_add_program(server server.cc)
target_link_libraries(server PRIVATE echo_proto echo_serve echo_workload)

flare_add_program(relay relay.cc)
target_link_libraries(relay PRIVATE echo_proto echo_serve)

flare_add_program(client client.cc)
target_link_libraries(client PRIVATE echo_proto)
