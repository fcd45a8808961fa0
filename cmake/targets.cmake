# How flare's own libraries and programs are declared. None of this is for flare's users.

# Turns on the warnings that all hand-written code in this repository must pass.
function(flare_enable_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${FLARE_WERROR}>:-Werror>)
endfunction()

# flare_add_program(<name> <source>...)
#
# A program in build/bin, linked with flare and jemalloc. Sanitizers bring their own allocator.
function(flare_add_program name)
  add_executable(${name} ${ARGN})
  flare_enable_warnings(${name})
  target_link_libraries(${name} PRIVATE flare::flare)
  if(NOT FLARE_SANITIZE AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    # No object file need name malloc, so a linker that defaults to --as-needed would drop it.
    target_link_libraries(${name} PRIVATE
      -Wl,--push-state,--no-as-needed jemalloc::jemalloc -Wl,--pop-state)
  endif()
endfunction()
