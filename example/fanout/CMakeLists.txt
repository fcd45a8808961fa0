flare_add_program(fanout fanout.cc)
target_link_libraries(fanout PRIVATE echo_proto)
