# The program behind tools/bench/sharing, which builds it in a folder of its own. Other builds only
# declare it, so that tools/lint has its flags.
option(FLARE_TRACE_SHARING "Instrument flare for tools/bench/sharing" OFF)

# It does not link flare, so it is never instrumented itself.
add_library(sharing_tracer OBJECT EXCLUDE_FROM_ALL hooks.cc tracer.cc)
target_include_directories(sharing_tracer PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(sharing_tracer PRIVATE -O2)
flare_enable_warnings(sharing_tracer)

flare_add_program(bench_sharing EXCLUDE_FROM_ALL main.cc stand_ins.cc)
target_link_libraries(bench_sharing PRIVATE bench_loopback echo_proto echo_serve echo_workload
                      sharing_tracer)

if(FLARE_TRACE_SHARING)
  # GCC calls ThreadSanitizer's hooks, and the tracer stands in for its library. Without the macro,
  # flare takes the same paths as in an ordinary build.
  target_compile_options(flare_base PUBLIC -fsanitize=thread -U__SANITIZE_THREAD__ -Wno-tsan -DNDEBUG
                         --param=tsan-instrument-func-entry-exit=0)
endif()

# Without position independence, the addresses in a report are those in the program's file.
target_link_options(bench_sharing PRIVATE -no-pie)
foreach(function memcpy memmove memset epoll_wait pthread_mutex_lock pthread_mutex_trylock
                 pthread_rwlock_rdlock pthread_rwlock_wrlock)
  target_link_options(bench_sharing PRIVATE -Wl,--wrap=${function})
endforeach()

# Sends the calls of one of flare's functions to stand_ins.cc, which knows its symbol as <macro>.
function(flare_wrap_for_sharing macro symbol)
  target_compile_definitions(bench_sharing PRIVATE ${macro}="${symbol}")
  target_link_options(bench_sharing PRIVATE -Wl,--wrap=${symbol})
endfunction()

flare_wrap_for_sharing(ADD_NEIGHBOUR _ZN5flare8internal5Group12AddNeighbourEPS1_)
flare_wrap_for_sharing(NOTE_RECENT_CALL _ZN5flare8internal14NoteRecentCallENS0_10RecentCallE)
flare_wrap_for_sharing(READ_ALL _ZN5flare8internal11CallMetrics7ReadAllENS1_4SideE)
flare_wrap_for_sharing(TAKE_LONGEST _ZN5flare8internal11CallMetrics11TakeLongestEv)
flare_wrap_for_sharing(REVIEW "_ZN5flare8internal10MethodLoad6ReviewENSt6chrono10time_pointINS2_3_V\
212steady_clockENS2_8durationIlSt5ratioILl1ELl1000000000EEEEEENS6_IdS7_ILl1ELl1EEEERKNS0_5QuotaESF_")
