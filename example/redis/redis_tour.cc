// A tour of flare::redis. It writes keys that begin with "tour:" to the Redis that it is given.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "flare/init.h"
#include "flare/redis/client.h"

DEFINE_string(redis, "", "The URI, like redis://127.0.0.1:6379.");

namespace example {

flare::Status Cache(flare::redis::Client& redis, const std::string& name) {
  auto stored = redis.Run({"SET", "tour:name", name, "EX", 60});
  if (!stored) return stored.error();
  auto cached = redis.Run<std::optional<std::string>>({"GET", "tour:name"});
  if (!cached) return cached.error();
  fmt::print("name: {}\n", cached->value_or("nobody"));
  return {};
}

flare::Status Order(flare::redis::Client& redis, const std::vector<std::string>& items) {
  auto replies = redis.Transaction({{"INCR", "tour:orders"}, {"RPUSH", "tour:to_ship", items}});
  if (!replies) return replies.error();
  fmt::print("order: {}\n", replies->front().integer);
  return {};
}

flare::Status Ship(flare::redis::Client& redis) {
  flare::RpcClientController controller;
  controller.SetTimeout(std::chrono::seconds(35));
  auto next = redis.Run<std::vector<std::string>>({"BLPOP", "tour:to_ship", 30}, &controller);
  if (!next) return next.error();
  fmt::print("shipped: {}\n", next->back());
  return {};
}

flare::Status Reserve(flare::redis::Client& redis) {
  const char* const script = "return redis.error_reply('SOLDOUT of ' .. ARGV[1])";
  auto reply = redis.Run(flare::redis::Command("EVAL", script, 0, "tea").AllowError());
  if (!reply) return reply.error();
  if (reply->type == flare::redis::Reply::Type::kError) fmt::print("{}\n", reply->text);
  return {};
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::redis::Client redis(FLAGS_redis);
  flare::Status status = Cache(redis, "world");
  if (status.ok()) status = Order(redis, {"tea", "cups"});
  if (status.ok()) status = Ship(redis);
  if (status.ok()) status = Reserve(redis);
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
