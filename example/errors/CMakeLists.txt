flare_add_proto(stock_proto stock.proto)

flare_add_program(errors errors.cc)
target_link_libraries(errors PRIVATE stock_proto)
