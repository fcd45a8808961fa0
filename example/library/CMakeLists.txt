add_library(greeter_library MODULE greeter_library.cc)
target_link_libraries(greeter_library PRIVATE greeter_proto flare::flare)
flare_enable_warnings(greeter_library)
