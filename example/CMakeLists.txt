add_subdirectory(hello)
add_subdirectory(echo)
flare_add_subdirectory(fleet)
