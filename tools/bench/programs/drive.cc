// A one-thread load driver that uses none of the library's RPC code. It checks every reply against
// its request, and prints one line of JSON.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <gflags/gflags.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <numeric>
#include <vector>

#include "tools/bench/programs/loopback.h"
#include "tools/bench/programs/wire.h"

DEFINE_uint32(port, 5567, "The server's port on 127.0.0.1.");
DEFINE_int32(pid, 0, "The server's process, whose CPU time is reported.");
DEFINE_string(protocol, "flare", "flare, http+pb or baidu-std.");
DEFINE_uint32(connections, 1, "Connections to the server.");
DEFINE_uint32(depth, 1, "Closed loop: calls in flight on each connection.");
DEFINE_double(rate, 0, "Open loop: calls a second, each timed from when it was due.");
DEFINE_uint32(bytes, 16, "The size of a body.");
DEFINE_uint32(items, 0, "Records in each request, which its reply must have too.");
DEFINE_uint32(methods, 0, "Over flare, call Echo0, Echo1 and so on in turn. 0: call Echo.");
DEFINE_double(warmup, 0.5, "Seconds before the measurement.");
DEFINE_double(seconds, 2, "Seconds to measure for.");
DEFINE_double(drain, 0,
              "Afterwards, count as errors the calls not answered within so many seconds.");

namespace flare::bench {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxInFlight = 1 << 22;
const std::string kService = "example.protobuf_echo.EchoService";

int64_t Now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time;
  if (clock_gettime(clock, &time)) Die("the server has gone");
  return time.tv_sec * kSecond + time.tv_nsec;
}

struct Reply {
  size_t size;
  uint64_t id;
  bool ok;
  std::string_view message;
};

struct Protocol {
  void (*put)(uint64_t id, std::string_view message, std::string& out);
  std::optional<Reply> (*take)(std::string_view in);
};

void PutFlare(uint64_t id, std::string_view message, std::string& out) {
  static const auto by_method = [] {
    std::vector<std::string> metas(std::max(FLAGS_methods, 1U));
    for (size_t i = 0; i < metas.size(); ++i) {
      std::string request;
      PutBytes(request, 2, kService + ".Echo" + (FLAGS_methods ? std::to_string(i) : ""));
      PutNumber(request, 4, 10000);
      PutBytes(metas[i], 5, request);
      PutNumber(metas[i], 7, 1);
    }
    return metas;
  }();
  const std::string& fixed = by_method[id % by_method.size()];
  std::string first;
  PutNumber(first, 1, id);
  const FlareHeader header{kFlareMagic, static_cast<uint32_t>(first.size() + fixed.size()),
                           static_cast<uint32_t>(message.size()), 0};
  out.append(reinterpret_cast<const char*>(&header), sizeof header)
      .append(first)
      .append(fixed)
      .append(message);
}

std::optional<Reply> TakeFlare(std::string_view in) {
  FlareHeader header;
  if (in.size() < sizeof header) return std::nullopt;
  memcpy(&header, in.data(), sizeof header);
  if (header.magic != kFlareMagic) Die("reply is not a flare frame");
  if (in.size() < header.FrameSize()) return std::nullopt;
  const std::string_view meta = in.substr(sizeof header, header.meta_size);
  return Reply{header.FrameSize(), FindField(meta, 1).number,
               FindField(FindField(meta, 6).bytes, 1).number == 0,
               in.substr(sizeof header + header.meta_size, header.message_size)};
}

void PutBaidu(uint64_t id, std::string_view message, std::string& out) {
  static const std::string fixed = [] {
    std::string request, meta;
    PutBytes(request, 1, kService);
    PutBytes(request, 2, "Echo");
    PutBytes(meta, 1, request);
    return meta;
  }();
  std::string last;
  PutNumber(last, 4, id);
  const uint32_t sizes[] = {htonl(fixed.size() + last.size() + message.size()),
                            htonl(fixed.size() + last.size())};
  out.append("PRPC")
      .append(reinterpret_cast<const char*>(sizes), sizeof sizes)
      .append(fixed)
      .append(last)
      .append(message);
}

std::optional<Reply> TakeBaidu(std::string_view in) {
  uint32_t sizes[2];
  if (in.size() < 12) return std::nullopt;
  if (!in.starts_with("PRPC")) Die("reply is not a baidu-std frame");
  memcpy(sizes, in.data() + 4, sizeof sizes);
  const size_t body_size = ntohl(sizes[0]), meta_size = ntohl(sizes[1]);
  if (in.size() < 12 + body_size) return std::nullopt;
  const std::string_view meta = in.substr(12, meta_size);
  return Reply{12 + body_size, FindField(meta, 4).number,
               FindField(FindField(meta, 2).bytes, 1).number == 0,
               in.substr(12 + meta_size, body_size - meta_size)};
}

void PutHttp(uint64_t id, std::string_view message, std::string& out) {
  static const std::string fixed =
      "POST /rpc/" + kService +
      ".Echo HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\nRpc-SeqNo: ";
  out.append(fixed).append(std::to_string(id)).append("\r\nContent-Length: ");
  out.append(std::to_string(message.size())).append("\r\n\r\n").append(message);
}

std::optional<Reply> TakeHttp(std::string_view in) {
  const size_t head_size = in.find("\r\n\r\n");
  if (head_size == in.npos) return std::nullopt;
  const std::string_view head = in.substr(0, head_size);
  const auto body_size = NumericHeader(head, "content-length:"),
             id = NumericHeader(head, "rpc-seqno:");
  if (!body_size || !id) Die("reply lacks Content-Length or Rpc-SeqNo");
  if (in.size() < head_size + 4 + *body_size) return std::nullopt;
  return Reply{head_size + 4 + *body_size, *id, head.starts_with("HTTP/1.1 200"),
               in.substr(head_size + 4, *body_size)};
}

// The field `items`, which has one number in both messages.
std::string Items(uint32_t count) {
  std::string field;
  for (uint32_t number = 1; number <= count; ++number) {
    std::string record, price;
    PutBytes(record, 1, fmt::format("sku-{}", 900'000 + number));
    PutBytes(record, 2, fmt::format("A garden chair that folds, model {}", number));
    PutNumber(record, 3, number);
    PutBytes(price, 1, "EUR");
    PutNumber(price, 2, 1000 + number);
    PutBytes(record, 4, price);
    for (const char* tag : {"new", "garden", "on-sale"}) PutBytes(record, 5, tag);
    PutBytes(field, 3, record);
  }
  return field;
}

struct Connection {
  UniqueFd socket;
  std::string in, out;
  size_t sent = 0;
};

class Driver {
 public:
  Driver(Protocol protocol, int port, int connections, size_t bytes)
      : protocol_(protocol), connections_(connections), body_(bytes, 'x') {
    for (size_t i = 0; i < connections_.size(); ++i) {
      connections_[i].socket = Connect(port);
      WatchInput(epoll_, connections_[i].socket.get(), i);
    }
    latencies_.reserve(1 << 25);  // So that no measurement waits for it to grow.
  }

  void Fill(int depth) {
    refill_ = true;
    for (Connection& connection : connections_) {
      for (int i = 0; i < depth; ++i) Call(connection, Now());
      Flush(connection);
    }
  }

  void Pace(double rate) {
    interval_ = std::max<int64_t>(kSecond / rate, 1);
    due_ = Now();
  }

  // Spins, so that the driver's own wake-ups add nothing to the latencies.
  void RunFor(double seconds) {
    latencies_.clear();
    errors_ = 0;
    for (const int64_t end = Now() + seconds * kSecond; Now() < end;) Turn();
  }

  // Makes no more calls. Returns how many of those in flight fail, or are not answered in time.
  uint64_t Drain(double seconds) {
    refill_ = false;
    interval_ = 0;
    errors_ = 0;
    for (const int64_t end = Now() + seconds * kSecond; in_flight_ != 0 && Now() < end;) Turn();
    return errors_ + in_flight_;
  }

  std::vector<int64_t>& latencies() { return latencies_; }
  uint64_t errors() const { return errors_; }

 private:
  void Turn() {
    for (; interval_ && due_ <= Now(); due_ += interval_) {
      Call(connections_[next_id_ % connections_.size()], due_);
    }
    for (Connection& connection : connections_) Flush(connection);
    epoll_event events[256];
    for (int i = 0, ready = epoll_wait(epoll_.get(), events, 256, 0); i < ready; ++i) {
      Receive(connections_[events[i].data.u64]);
    }
  }

  // Each call's body differs, so a canned reply cannot pass.
  std::string_view Body(uint64_t id) {
    for (size_t i = 0; i < std::min<size_t>(body_.size(), 8); ++i)
      body_[i] = 'a' + (id >> 4 * i & 15);
    return body_;
  }

  void Call(Connection& connection, int64_t start) {
    const uint64_t id = next_id_++;
    ++in_flight_;
    started_[id % kMaxInFlight] = start;
    message_.clear();
    PutBytes(message_, 1, Body(id));
    message_ += items_;
    protocol_.put(id, message_, connection.out);
  }

  static void Flush(Connection& connection) {
    if (connection.out.empty()) return;
    const ssize_t put = send(connection.socket.get(), &connection.out[connection.sent],
                             connection.out.size() - connection.sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (put < 0 && errno != EAGAIN) Die("the server closed a connection");
    connection.sent += std::max<ssize_t>(put, 0);
    if (connection.sent == connection.out.size()) {
      connection.out.clear();
      connection.sent = 0;
    }
  }

  void Receive(Connection& connection) {
    const ssize_t got = recv(connection.socket.get(), chunk_.data(), chunk_.size(), MSG_DONTWAIT);
    if (got <= 0) Die("the server closed a connection");
    connection.in.append(chunk_.data(), got);
    const int64_t now = Now();
    size_t used = 0;
    while (const auto reply = protocol_.take(std::string_view(connection.in).substr(used))) {
      used += reply->size;
      int64_t& start = started_[reply->id % kMaxInFlight];
      if (!start) Die("reply to a call that is not in flight");
      if (!reply->ok) {
        ++errors_;
      } else if (FindField(reply->message, 2).bytes == Body(reply->id) &&
                 reply->message.ends_with(items_)) {
        latencies_.push_back(now - start);
      } else {
        Die("reply does not echo its request");
      }
      start = 0;
      --in_flight_;
      if (refill_) Call(connection, now);
    }
    connection.in.erase(0, used);
    Flush(connection);
  }

  const Protocol protocol_;
  const std::string items_ = Items(FLAGS_items);
  const UniqueFd epoll_{epoll_create1(0)};
  std::vector<Connection> connections_;
  std::string body_, message_;
  std::vector<char> chunk_ = std::vector<char>(1 << 18);
  std::vector<int64_t> started_ = std::vector<int64_t>(kMaxInFlight), latencies_;
  uint64_t next_id_ = 1, errors_ = 0, in_flight_ = 0;
  int64_t interval_ = 0, due_ = 0;
  bool refill_ = false;
};

Protocol ProtocolNamed(const std::string& name) {
  if (name == "flare") return {PutFlare, TakeFlare};
  if (name == "http+pb") return {PutHttp, TakeHttp};
  if (name == "baidu-std") return {PutBaidu, TakeBaidu};
  Die("--protocol must be flare, http+pb or baidu-std");
}

void Measure() {
  if (FLAGS_connections == 0 || FLAGS_rate < 0) Die("--connections and --rate must be positive");
  clockid_t server_clock{};
  if (clock_getcpuclockid(FLAGS_pid, &server_clock) != 0) Die("--pid names no process");

  Driver driver(ProtocolNamed(FLAGS_protocol), FLAGS_port, FLAGS_connections, FLAGS_bytes);
  FLAGS_rate > 0 ? driver.Pace(FLAGS_rate) : driver.Fill(FLAGS_depth);
  driver.RunFor(FLAGS_warmup);

  const int64_t server_before = Now(server_clock);
  const int64_t own_before = Now(CLOCK_PROCESS_CPUTIME_ID);
  driver.RunFor(FLAGS_seconds);
  const double server_us = (Now(server_clock) - server_before) / 1e3;
  const double own_us = (Now(CLOCK_PROCESS_CPUTIME_ID) - own_before) / 1e3;

  std::vector<int64_t> latencies = std::move(driver.latencies());
  uint64_t errors = driver.errors();
  if (FLAGS_drain > 0) errors += driver.Drain(FLAGS_drain);
  if (latencies.empty()) Die("no call succeeded");
  std::sort(latencies.begin(), latencies.end());
  const double calls = latencies.size();
  const auto at = [&](double quantile) { return latencies[quantile * (calls - 1)] / 1e3; };
  fmt::print(R"({{"qps": {}, "errors": {}, "cpu_us": {}, "client_cpu_us": {}, )"
             R"("avg_us": {}, "p50_us": {}, "p99_us": {}, "p999_us": {}}})"
             "\n",
             calls / FLAGS_seconds, errors, server_us / calls, own_us / calls,
             std::accumulate(latencies.begin(), latencies.end(), 0.0) / calls / 1e3, at(.5),
             at(.99), at(.999));
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  flare::bench::Measure();
}
