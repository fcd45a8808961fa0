# Settings for the whole build tree, used only when flare is the top-level project.

set(FLARE_SANITIZE "" CACHE STRING "The value for -fsanitize=, such as address,undefined or thread")

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# -g1 keeps the line tables that profilers and stack traces need, and compiles much faster than -g.
# These are not cache entries, because project() has made an empty one for the chosen build type.
set(CMAKE_CXX_FLAGS_OPTIMIZED "-O2 -g1 -DNDEBUG")
set(CMAKE_CXX_FLAGS_SANITIZED "-O1 -g1 -fno-omit-frame-pointer")
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Optimized CACHE STRING "Optimized, Sanitized, or one of CMake's own" FORCE)
endif()

if(FLARE_SANITIZE)
  add_compile_options(-fsanitize=${FLARE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${FLARE_SANITIZE})
  # Optimising the checks of these two takes longer than running every test.
  if(FLARE_SANITIZE MATCHES "address")
    add_compile_options(-O0)
  endif()
endif()

find_program(FLARE_CCACHE ccache)
if(FLARE_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With paths made relative to the checkout, a clone in another folder hits the same entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 "${FLARE_CCACHE}")
endif()

# Link with lld where it works, unless the user chose a linker. It cannot read GCC's LTO objects.
if(NOT CMAKE_EXE_LINKER_FLAGS MATCHES "-fuse-ld" AND NOT CMAKE_LINKER_TYPE AND
   (CMAKE_CXX_COMPILER_ID MATCHES "Clang" OR
    NOT (CMAKE_INTERPROCEDURAL_OPTIMIZATION OR CMAKE_CXX_FLAGS MATCHES "-flto")))
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=lld FLARE_HAVE_LLD)
  if(FLARE_HAVE_LLD)
    add_link_options(-fuse-ld=lld)
  endif()
endif()
