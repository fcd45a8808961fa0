flare_add_program(auth auth.cc)
target_link_libraries(auth PRIVATE echo_proto)
