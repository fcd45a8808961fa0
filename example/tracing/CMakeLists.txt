flare_add_program(tracing tracing.cc)
target_link_libraries(tracing PRIVATE greeter_proto)
