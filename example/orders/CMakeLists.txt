flare_add_proto(orders_proto catalog.proto orders.proto)

add_library(orders_pricing STATIC pricing.cc)
target_link_libraries(orders_pricing PUBLIC orders_proto)
flare_enable_warnings(orders_pricing)

flare_add_program(orders main.cc service.cc store.cc)
target_link_libraries(orders PRIVATE orders_pricing flare::postgres flare::redis)

flare_add_program(orders_catalog catalog.cc)
target_link_libraries(orders_catalog PRIVATE orders_proto echo_serve)
