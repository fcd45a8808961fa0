add_subdirectory(hello)
add_subdirectory(echo)
add_subdirectory(fleet)
