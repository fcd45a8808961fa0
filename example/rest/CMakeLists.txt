flare_add_proto(rest_orders_proto orders.proto)

flare_add_program(rest_orders orders.cc)
target_link_libraries(rest_orders PRIVATE rest_orders_proto echo_serve)
