# flare_add_proto(<target> <file.proto>... [IMPORT_ROOT <folder>] [DEPENDS <target>...])
#
# Makes the static library <target> from the messages and services in the given files. Linking it,
# into a program or a shared library, brings in flare too.
#
# A file is named by its path below IMPORT_ROOT, which is the current source folder by default:
# <root>/shop/cart.proto is imported as "shop/cart.proto" and included as "shop/cart.flare.pb.h".
# A file may import the other files of <target>, those of the flare_add_proto targets in DEPENDS
# and of their dependencies, protobuf's well-known types, "flare/rpc/rpc_options.proto", and
# annotations.proto, http.proto and httpbody.proto of "google/api". Your own copies of those win.
function(flare_add_proto target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" IMPORT_ROOT DEPENDS)
  if(NOT arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "flare_add_proto(${target}) names no .proto file")
  endif()
  if(NOT arg_IMPORT_ROOT)
    set(arg_IMPORT_ROOT .)
  endif()
  get_filename_component(root "${arg_IMPORT_ROOT}" ABSOLUTE)

  set(import_path "${root}")
  foreach(dependency IN LISTS arg_DEPENDS)
    set(inherited "")
    if(TARGET ${dependency})
      get_target_property(inherited ${dependency} FLARE_IMPORT_PATH)
    endif()
    if(NOT inherited)
      message(FATAL_ERROR "flare_add_proto(${target}) depends on ${dependency}, "
                          "which no earlier call of flare_add_proto has made")
    endif()
    list(APPEND import_path ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES import_path)

  set(output "${CMAKE_CURRENT_BINARY_DIR}/${target}.generated")
  _flare_run_protoc(sources WITH_SERVICES OUTPUT "${output}" IMPORT_PATH ${import_path}
                    PROTOS ${arg_UNPARSED_ARGUMENTS})
  add_library(${target} STATIC ${sources})
  set_target_properties(${target} PROPERTIES FLARE_IMPORT_PATH "${import_path}")
  target_include_directories(${target} SYSTEM PUBLIC "$<BUILD_INTERFACE:${output}>")
  target_link_libraries(${target} PUBLIC ${arg_DEPENDS} flare::flare)
  _flare_suit_shared_libraries(${target})
endfunction()

# Compiles <target> so that it can go into a shared library, and is no slower in a program.
#
# The compiler may still inline, and a program's linker makes the indirect accesses direct again.
# A few more instructions for each thread_local remain, and calls without a PLT save about as many.
function(_flare_suit_shared_libraries target)
  target_compile_options(${target} PRIVATE -fPIC -fno-semantic-interposition -fno-plt)
endfunction()

# Adds the rules that compile PROTOS into the folder OUTPUT, and lists the generated files in
# <result>. The first folder of IMPORT_PATH is the root that names the files.
#
# protoc and the folders of the built-in imports come from global properties, because the caller
# may be in a folder that sees neither flare's variables nor its imported targets.
function(_flare_run_protoc result)
  cmake_parse_arguments(PARSE_ARGV 1 arg WITH_SERVICES OUTPUT "IMPORT_PATH;PROTOS")
  get_property(protoc GLOBAL PROPERTY FLARE_PROTOC)
  get_property(built_in_imports GLOBAL PROPERTY FLARE_BUILT_IN_IMPORT_PATH)
  list(GET arg_IMPORT_PATH 0 root)

  set(flags ${arg_IMPORT_PATH} ${built_in_imports})
  list(TRANSFORM flags PREPEND --proto_path=)
  list(APPEND flags "--cpp_out=${arg_OUTPUT}")
  set(suffixes .pb.cc .pb.h)
  set(plugin "")
  if(arg_WITH_SERVICES)
    set(plugin flare::protoc-gen-flare)
    list(APPEND flags "--plugin=protoc-gen-flare=$<TARGET_FILE:${plugin}>"
                      "--flare_out=${arg_OUTPUT}")
    # Ninja reruns a rule whose first output is not first in its depfile, and protoc sorts that.
    list(PREPEND suffixes .flare.pb.cc .flare.pb.h)
  endif()

  set(generated "")
  foreach(proto IN LISTS arg_PROTOS)
    get_filename_component(proto "${proto}" ABSOLUTE)
    file(RELATIVE_PATH name "${root}" "${proto}")
    if(name MATCHES "^\\.\\./")
      message(FATAL_ERROR "${proto} is outside ${root}: set IMPORT_ROOT to a folder that holds it")
    endif()
    string(REGEX REPLACE "\\.proto$" "" stem "${arg_OUTPUT}/${name}")
    get_filename_component(folder "${stem}" DIRECTORY)
    list(TRANSFORM suffixes PREPEND "${stem}" OUTPUT_VARIABLE files)
    add_custom_command(
      OUTPUT ${files}
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
      COMMAND "${protoc}" ${flags} "--dependency_out=${stem}.d" "${proto}"
      DEPENDS "${proto}" "${protoc}" ${plugin}
      DEPFILE "${stem}.d"
      COMMENT "Compiling ${name}"
      VERBATIM)
    list(APPEND generated ${files})
  endforeach()
  set(${result} ${generated} PARENT_SCOPE)
endfunction()
