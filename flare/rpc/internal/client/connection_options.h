#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>

#include "flare/base/chrono.h"

namespace flare::internal {

// What a server has told one connection, and later ones should know from their start.
struct ServerLimits {
  std::atomic<size_t> calls_per_connection{100};  // The least that HTTP/2 recommends.
  std::atomic<Duration> time_between_pings{Duration::zero()};
};

// What a channel asks of each of its connections.
struct ConnectionOptions {
  // The largest reply, or message of a stream, before and after it is decompressed.
  size_t max_reply_bytes = size_t{64} << 20;

  // For protocols that have pings: one is sent after this long a silence while calls wait, and the
  // connection closes if that is not answered in time. gRPC's servers punish more frequent ones.
  Duration keepalive_time = std::chrono::minutes(5);
  Duration keepalive_timeout = std::chrono::seconds(20);

  // A connection without calls is closed after this long, or sooner if its server has said that it
  // waits less. Zero: a time that is shorter than that of the protocol's usual servers.
  Duration idle_timeout = Duration::zero();

  // Never null. Each Backend puts in one of its own, which its connections share.
  std::shared_ptr<ServerLimits> server_limits = std::make_shared<ServerLimits>();
};

}  // namespace flare::internal
