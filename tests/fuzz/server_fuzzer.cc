// A real server, with every protocol, gets each input on a new connection, in two reads. Whatever
// that holds, the server must close the connection once the client has finished sending.

#include <fmt/core.h>
#include <glog/logging.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>

#include "echo.flare.pb.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;

constexpr int kPatienceMs = 60'000;

class EchoService : public echo::SyncEchoService {
  void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
            RpcServerController* controller) override {
    if (request.body() == "fail") return controller->SetFailed("as asked");
    response->set_body(request.body());
    controller->SetResponseAttachment(controller->GetRequestAttachment());
  }
};

class Mirror : public HttpHandler {
  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* /*context*/) override {
    response->headers().Set("Query", request.TryGetQueryParameter("q").value_or(""));
    response->set_body(request.noncontiguous_body());
  }
};

// Leaves the server running until the process ends.
Endpoint StartServer() {
  FLAGS_minloglevel = google::GLOG_ERROR;
  Runtime::Options options;
  options.concurrency_hint = 1;
  options.max_spare_workers = 0;
  options.stall_report_threshold = {};
  [[maybe_unused]] static auto* const volatile runtime = new Runtime(options);
  static auto* const volatile server = new Server({.cors_origins = {"https://app.example"}});
  server->AddService(std::make_unique<EchoService>());
  server->AddHttpPrefixHandler("/mirror", std::make_unique<Mirror>());
  Endpoint address = server->ListenOn(EndpointFromUnix(fmt::format("@flare-fuzz-{}", getpid())));
  FLARE_CHECK(server->Start());
  return address;
}

// The server may have closed already, which is its right.
void Send(int fd, std::string_view bytes) { send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

// Nothing signals that, and a server may stop reading for good reasons, so this does not insist.
void GiveTimeToRead(int fd) {
  for (int tries = 0, unread = 0; tries < 100; ++tries) {
    if (ioctl(fd, SIOCOUTQ, &unread) != 0 || unread == 0) return;
    std::this_thread::yield();
  }
}

void ReadToTheEnd(int fd) {
  std::array<char, 4096> bytes;
  while (true) {
    pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
    const int ready = poll(&readable, 1, kPatienceMs);
    if (ready < 0 && errno == EINTR) continue;  // libFuzzer's alarm.
    FLARE_CHECK(ready == 1, "the server neither answers nor closes");
    if (recv(fd, bytes.data(), bytes.size(), 0) <= 0) return;
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  static const Endpoint address = StartServer();
  const internal::UniqueFd client(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  FLARE_CHECK(connect(client.get(), address.Get(), address.Length()) == 0);
  const size_t cut = std::hash<std::string_view>()(input) % (input.size() + 1);
  Send(client.get(), input.substr(0, cut));
  GiveTimeToRead(client.get());
  Send(client.get(), input.substr(cut));
  shutdown(client.get(), SHUT_WR);
  ReadToTheEnd(client.get());
}

}  // namespace flare::test
