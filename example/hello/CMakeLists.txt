flare_add_proto(greeter_proto greeter.proto)

flare_add_program(hello hello.cc)
target_link_libraries(hello PRIVATE greeter_proto)

flare_add_program(greet greet.cc)
target_link_libraries(greet PRIVATE greeter_proto)
