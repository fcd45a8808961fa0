# libFuzzer programs for the parsers. They need Clang and AddressSanitizer: the asan preset.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang" OR NOT FLARE_SANITIZE MATCHES "address")
  # Nothing builds this, but it tells clang-tidy and editors how the files are compiled.
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzzers PRIVATE echo_proto library_proto press_proto rpc_test_proto)
  return()
endif()

# This is what libFuzzer reads. -fsanitize=fuzzer-no-link would not match the precompiled headers.
set(report_coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp,indirect-calls)

# Only the code that reads a peer's bytes reports its coverage. The scheduler's would be noise, and
# would slow down every test. In a program without libFuzzer, the sanitizer ignores the reports.
function(flare_guide_fuzzers_by layer)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/flare/${layer}/")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_property(SOURCE ${sources} TARGET_DIRECTORY flare_${layer}
               APPEND PROPERTY COMPILE_OPTIONS ${report_coverage})
endfunction()

flare_guide_fuzzers_by(base endpoint.cc internal/base64.cc)
flare_guide_fuzzers_by(http request.cc internal/*.cc internal/*/*.cc)
flare_guide_fuzzers_by(rpc metadata.cc protocol/internal/*.cc protocol/internal/*/*.cc
                       protocol/internal/http/dialects/*.cc
                       naming/internal/host_list.cc naming/internal/resolv_conf.cc
                       naming/internal/uri.cc
                       internal/call/*compression.cc internal/call/metadata.cc
                       internal/call/json/*.cc internal/call/parsed_size.cc
                       internal/call/protocol.cc internal/call/text_encodings.cc
                       internal/call/trace_context.cc internal/server/http_routes.cc
                       internal/server/cors_policy.cc
                       internal/server/method_limits.cc internal/server/rest/*.cc)
flare_guide_fuzzers_by(init internal/otlp/messages.cc internal/otlp/settings.cc
                       internal/settings.cc)

# Makes <name>_fuzzer, and a test that tries RUNS inputs, starting from the folders seeds/<SEEDS>.
function(flare_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" RUNS SEEDS)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  flare_enable_warnings(${name}_fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE flare_rpc -fsanitize=fuzzer)

  # Given as files, not folders: libFuzzer would write to a folder, and the next run would differ.
  list(TRANSFORM arg_SEEDS APPEND /*)
  list(TRANSFORM arg_SEEDS PREPEND seeds/)
  file(GLOB seeds CONFIGURE_DEPENDS ${arg_SEEDS})
  list(JOIN seeds , seeds)
  add_test(NAME Fuzz.${name}
           COMMAND ${name}_fuzzer -seed=1 -runs=${arg_RUNS} -seed_inputs=${seeds})
  set_tests_properties(Fuzz.${name} PROPERTIES TIMEOUT ${test_timeout_s})
endfunction()

flare_add_fuzzer(address RUNS 20000 SEEDS address)
flare_add_fuzzer(client RUNS 500 SEEDS replies)
target_link_libraries(client_fuzzer PRIVATE rpc_test_proto)
flare_add_fuzzer(error_details RUNS 10000 SEEDS error_details)
flare_add_fuzzer(frame RUNS 10000 SEEDS baidu flare)
flare_add_fuzzer(http_parser RUNS 5000 SEEDS http)
flare_add_fuzzer(json RUNS 10000 SEEDS json)
target_link_libraries(json_fuzzer PRIVATE rpc_test_proto)
flare_add_fuzzer(method_limits RUNS 20000 SEEDS method_limits)
flare_add_fuzzer(naming RUNS 20000 SEEDS naming)
flare_add_fuzzer(otlp RUNS 5000 SEEDS otlp)
target_link_libraries(otlp_fuzzer PRIVATE flare::flare)
flare_add_fuzzer(settings RUNS 2000 SEEDS settings)
target_link_libraries(settings_fuzzer PRIVATE flare::flare)
flare_add_fuzzer(parsed_size RUNS 20000 SEEDS parsed_size)
flare_add_fuzzer(url RUNS 20000 SEEDS url)
if(TARGET flare::redis)
  flare_guide_fuzzers_by(redis reply.cc internal/errors.cc internal/re*.cc)
  flare_add_fuzzer(redis RUNS 10000 SEEDS redis)
  target_link_libraries(redis_fuzzer PRIVATE flare::redis)
endif()
if(TARGET flare::postgres)
  flare_guide_fuzzers_by(postgres internal/failure.cc internal/values.cc)
  flare_add_fuzzer(postgres RUNS 20000 SEEDS postgres)
  target_link_libraries(postgres_fuzzer PRIVATE flare::postgres)
endif()
flare_add_fuzzer(path_template RUNS 20000 SEEDS path_template)
flare_add_fuzzer(press RUNS 5000 SEEDS press)
target_link_libraries(press_fuzzer PRIVATE press_core)
target_compile_options(press_core PRIVATE ${report_coverage})
flare_add_fuzzer(rest RUNS 10000 SEEDS rest)
target_link_libraries(rest_fuzzer PRIVATE library_proto)
flare_add_fuzzer(server RUNS 2000 SEEDS baidu flare http)
target_link_libraries(server_fuzzer PRIVATE echo_proto)
flare_add_fuzzer(web RUNS 20000 SEEDS web)
flare_add_fuzzer(http2 RUNS 2000 SEEDS http2)
target_sources(http2_fuzzer PRIVATE server_fuzzer.cc)
target_link_libraries(http2_fuzzer PRIVATE echo_proto)
