# The programs behind the commands in this folder. docs/benchmarks/method.md describes them.

add_library(bench_loopback STATIC programs/loopback.cc)
target_link_libraries(bench_loopback PUBLIC flare::flare)
flare_enable_warnings(bench_loopback)

flare_add_proto(dialects_proto programs/dialects.proto)
flare_add_proto(soak_proto programs/soak.proto)
flare_add_proto(bench_streams_proto programs/streams.proto)

foreach(program baseline bottleneck call dialects drive fan_out floor many_methods soak_client
                soak_server streams take_over transfer)
  flare_add_program(bench_${program} programs/${program}.cc)
  target_link_libraries(bench_${program} PRIVATE bench_loopback)
endforeach()

target_sources(bench_baseline PRIVATE programs/baseline_codec.cc)
target_link_libraries(bench_baseline PRIVATE echo_proto echo_workload)
target_link_libraries(bench_bottleneck PRIVATE echo_proto echo_serve)
target_link_libraries(bench_call PRIVATE echo_proto)
target_link_libraries(bench_dialects PRIVATE dialects_proto echo_serve)
target_link_libraries(bench_fan_out PRIVATE echo_proto echo_serve)
target_link_libraries(bench_floor PRIVATE echo_proto echo_workload)
target_link_libraries(bench_many_methods PRIVATE echo_proto echo_serve)
target_link_libraries(bench_soak_client PRIVATE soak_proto)
target_link_libraries(bench_soak_server PRIVATE echo_proto echo_workload soak_proto)
target_link_libraries(bench_streams PRIVATE bench_streams_proto echo_serve)
target_link_libraries(bench_take_over PRIVATE echo_proto)
target_link_libraries(bench_transfer PRIVATE echo_serve)

if(TARGET flare::postgres)
  flare_add_program(bench_database programs/database.cc)
  target_link_libraries(bench_database PRIVATE echo_proto echo_serve flare::postgres)
endif()

if(TARGET flare::redis)
  flare_add_program(bench_redis programs/redis.cc)
  target_link_libraries(bench_redis PRIVATE bench_loopback flare::redis hiredis::hiredis)
endif()

flare_add_program(bench_singles programs/singles.cc)
target_link_libraries(bench_singles PRIVATE bench_loopback echo_serve)

add_subdirectory(sharing_tracer)
