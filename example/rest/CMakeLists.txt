flare_add_proto(orders_proto orders.proto)

flare_add_program(orders orders.cc)
target_link_libraries(orders PRIVATE orders_proto echo_serve)
