// A real channel of each protocol makes a call and opens a stream, and gets the input as the answer
// to each, in two writes. Whatever that holds, the call must end once the server has finished.

#include <fmt/core.h>
#include <glog/logging.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/rpc/streams.flare.pb.h"

namespace flare::test {
namespace {

constexpr std::chrono::seconds kPatience{60};

// After this reply, calls over HTTP share their connection.
constexpr std::string_view kProof =
    "HTTP/1.1 200 OK\r\nConnection: rpc-multiplex\r\nContent-Type: application/x-protobuf\r\n"
    "Content-Length: 0\r\n\r\n";

// Serves one connection at a time, for as long as the process runs.
class ScriptedServer {
 public:
  ScriptedServer() {
    FLARE_CHECK(bind(listener_.get(), address_.Get(), address_.Length()) == 0);
    FLARE_CHECK(listen(listener_.get(), SOMAXCONN) == 0);
    std::thread([this] {
      while (true) Serve(internal::UniqueFd(accept(listener_.get(), nullptr, nullptr)).get());
    }).detach();
  }

  // From now on it answers a first request with `opening`, unless that is empty, and the next with
  // `answer`. Returns its URI.
  std::string Play(std::string_view scheme, std::string_view opening, std::string_view answer) {
    const std::lock_guard lock(mutex_);
    script_ = {std::string(opening), std::string(answer)};
    return fmt::format("{}://{}", scheme, address_.ToString());
  }

 private:
  struct Script {
    std::string opening;
    std::string answer;
  };

  // The client may have closed already, which is its right.
  static void Send(int fd, std::string_view bytes) {
    send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  // False at the end of the stream.
  static bool Receive(int fd) {
    std::array<char, 4096> bytes;
    while (true) {
      const ssize_t got = recv(fd, bytes.data(), bytes.size(), 0);
      if (got >= 0 || errno != EINTR) return got > 0;  // libFuzzer has an alarm.
    }
  }

  Script script() {
    const std::lock_guard lock(mutex_);
    return script_;
  }

  void Serve(int fd) {
    if (!Receive(fd)) return;
    const auto [opening, answer] = script();
    if (!opening.empty()) {
      Send(fd, opening);
      Receive(fd);
    }
    const size_t cut = std::hash<std::string>()(answer) % (answer.size() + 1);
    Send(fd, answer.substr(0, cut));
    std::this_thread::yield();
    Send(fd, answer.substr(cut));
    shutdown(fd, SHUT_WR);
    while (Receive(fd)) {
    }
  }

  const Endpoint address_ = EndpointFromUnix(fmt::format("@flare-fuzz-{}", getpid()));
  const internal::UniqueFd listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::mutex mutex_;
  Script script_;
};

ScriptedServer& Start() {
  FLAGS_minloglevel = google::GLOG_ERROR;
  Runtime::Options options;
  options.concurrency_hint = 1;
  options.max_spare_workers = 0;
  options.stall_report_threshold = {};
  [[maybe_unused]] static auto* const volatile runtime = new Runtime(options);
  return *new ScriptedServer;
}

// Each has a new channel, so that the ids in a seed are those of its call.

void CallMethod(const std::string& uri, RpcClientController* controller) {
  (void)testing::EchoService_SyncStub(uri).Echo({}, controller);
}

void CallMethodTwice(const std::string& uri, RpcClientController* controller) {
  testing::EchoService_SyncStub stub(uri);
  FLARE_CHECK(!!stub.Echo({}, controller));
  (void)stub.Echo({}, controller);
}

void ReadStream(const std::string& uri, RpcClientController* controller) {
  auto reader = testing::EchoService_SyncStub(uri).EchoStreamResponse({}, controller);
  while (reader.Read()) {
  }
}

void CallHttp(const std::string& uri, RpcClientController* controller) {
  RpcChannel channel;
  FLARE_CHECK(channel.Open(uri));
  (void)channel.CallHttp({}, controller);
}

void ReadHttpStream(const std::string& uri, RpcClientController* controller) {
  internal::HttpResponseReader reader(
      std::make_shared<internal::Channel>(uri, RpcChannel::Options()), "fuzz", {}, controller);
  NoncontiguousBuffer piece;
  while (reader.ReadBody(&piece) == internal::Stream::Arrival::kMessage) {
  }
}

struct Client {
  std::string_view scheme;
  void (*run)(const std::string& uri, RpcClientController* controller);
  std::string_view opening = {};
};

constexpr Client kClients[] = {
    {"flare", CallMethod},   {"flare", ReadStream},     {"baidu-std", CallMethod},
    {"grpc", CallMethod},    {"grpc", ReadStream},      {"http+pb", CallMethod},
    {"http+pb", ReadStream}, {"http+json", CallMethod}, {"http+pb", CallMethodTwice, kProof},
    {"http", CallHttp},      {"http", ReadHttpStream},
};

}  // namespace

void Fuzz(std::string_view input) {
  static ScriptedServer& server = Start();
  for (const auto& [scheme, run, opening] : kClients) {
    const auto began = std::chrono::steady_clock::now();
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    run(server.Play(scheme, opening, input), &controller);
    FLARE_CHECK(std::chrono::steady_clock::now() - began < kPatience, "a call on {}:// hangs",
                scheme);
  }
}

}  // namespace flare::test
