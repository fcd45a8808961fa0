flare_add_proto(press_proto report/result.proto IMPORT_ROOT "${PROJECT_SOURCE_DIR}")

# All but the command line, so that tests can link it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cc)
list(REMOVE_ITEM sources main.cc command_line.cc options.cc)
add_library(press_core STATIC ${sources})
flare_enable_warnings(press_core)
target_link_libraries(press_core PUBLIC press_proto echo_proto)

flare_add_program(press main.cc command_line.cc options.cc)
target_link_libraries(press PRIVATE press_core)
