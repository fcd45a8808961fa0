// GETs from Redis in a closed loop, with flare::redis or with blocking hiredis. It prints the GETs
// that it made, the CPU seconds that those took, and its threads before and at most during them.
#include <fmt/core.h>
#include <gflags/gflags.h>
#include <hiredis/hiredis.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/init.h"
#include "flare/redis/client.h"
#include "tools/bench/programs/loopback.h"

DEFINE_uint32(port, 0, "Redis's, on 127.0.0.1.");
DEFINE_bool(hiredis, false, "Make each caller a thread, with a blocking connection of its own.");
DEFINE_uint32(callers, 100, "GETs in flight.");
DEFINE_double(seconds, 2, "How long to go on.");

namespace flare::bench {
namespace {

constexpr const char* kKey = "bench:key";
constexpr std::string_view kValue = "0123456789abcdef0123456789abcdef";

// A connection stays with its thread, which spares hiredis the lock that a shared pool would need.
class BlockingConnection {
 public:
  BlockingConnection() {
    if (!context_ || context_->err != 0) Die("hiredis cannot connect");
  }

  std::string Get() {
    const std::unique_ptr<redisReply, decltype(&freeReplyObject)> reply(
        static_cast<redisReply*>(redisCommand(context_.get(), "GET %s", kKey)), freeReplyObject);
    if (!reply || reply->type != REDIS_REPLY_STRING) Die("hiredis got no string");
    return {reply->str, reply->len};
  }

 private:
  const std::unique_ptr<redisContext, decltype(&redisFree)> context_{
      redisConnect("127.0.0.1", static_cast<int>(FLAGS_port)), redisFree};
};

int64_t CountThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

template <class Caller>
void Measure(const std::function<std::string(uint32_t caller)>& get) {
  const int64_t threads_before = CountThreads();
  const std::clock_t cpu_before = std::clock();
  std::atomic<bool> stop = false;
  std::atomic<uint64_t> total = 0;
  std::vector<Caller> callers;
  callers.reserve(FLAGS_callers);
  for (uint32_t i = 0; i != FLAGS_callers; ++i) {
    callers.emplace_back([&, i] {
      uint64_t gets = 0;
      for (; !stop.load(std::memory_order_relaxed); ++gets) {
        if (get(i) != kValue) Die("a GET had the wrong reply");
      }
      total += gets;
    });
  }
  constexpr int kLooks = 20;
  int64_t most_threads = 0;
  for (int look = 0; look != kLooks; ++look) {
    std::this_thread::sleep_for(std::chrono::duration<double>(FLAGS_seconds / kLooks));
    most_threads = std::max(most_threads, CountThreads());
  }
  stop = true;
  for (Caller& caller : callers) caller.join();
  const double cpu_s = static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC;
  fmt::print("{} {} {} {}\n", total.load(), cpu_s, threads_before, most_threads);
}

int Main(int /*argc*/, char** /*argv*/) {
  const redis::Client redis(fmt::format("redis://127.0.0.1:{}?timeout_ms=30000", FLAGS_port));
  if (const auto set = redis.Run({"SET", kKey, kValue}); !set) Die(set.error().ToString());
  if (FLAGS_hiredis) {
    std::vector<BlockingConnection> pool(FLAGS_callers);
    Measure<std::thread>([&](uint32_t caller) { return pool[caller].Get(); });
    return 0;
  }
  Measure<Fiber>([&](uint32_t /*caller*/) {
    auto value = redis.Run<std::string>({"GET", kKey});
    if (!value) Die(value.error().ToString());
    return std::move(*value);
  });
  return 0;
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
