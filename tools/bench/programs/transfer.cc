// Both ends of one large plain HTTP body. Whichever reads it begins with a pause, so that only
// back-pressure keeps the writer's bytes out of memory.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

#include "example/echo/serve.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/http_client.h"
#include "flare/rpc/http_stream.h"

DEFINE_uint64(bytes, uint64_t{1} << 30, "The size of the body that it writes.");
DEFINE_string(upload, "", "Be a client, and send the body to this URL.");
DEFINE_string(download, "", "Be a client, and read the body of this URL.");

namespace flare::bench {
namespace {

constexpr std::chrono::seconds kPause{1};
constexpr size_t kPieceBytes = size_t{256} * 1024;

// Each piece is copied, so one that is queued takes memory of its own.
void WriteBody(auto& writer) {
  const std::string piece(kPieceBytes, 'x');
  for (uint64_t left = FLAGS_bytes; left != 0;) {
    const std::string_view next = std::string_view(piece).substr(0, left);
    if (!writer.Write(next)) return;
    left -= next.size();
  }
}

std::string CountBody(auto& reader) {
  this_fiber::SleepFor(kPause);
  uint64_t bytes = 0;
  while (const auto piece = reader.Read()) bytes += piece->ByteSize();
  return reader.status().ok() ? std::to_string(bytes) : reader.status().ToString();
}

// Prints how many bytes have arrived, and then the kernel's line on its peak memory.
int Call() {
  const HttpClient client;
  if (FLAGS_upload.empty()) {
    HttpTransfer download = client.Download(FLAGS_download);
    fmt::print("{}\n", CountBody(download));
  } else {
    HttpRequest request;
    request.set_method(HttpMethod::Put);
    HttpTransfer upload = client.Upload(FLAGS_upload, request);
    WriteBody(upload);
    const auto response = upload.Finish();
    fmt::print("{}\n", response ? response->body() : response.error().ToString());
  }
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) fmt::print("{}\n", line);
  }
  return 0;
}

int Main(int /*argc*/, char** /*argv*/) {
  if (!FLAGS_upload.empty() || !FLAGS_download.empty()) return Call();
  const auto send = [](auto&, auto*, HttpStream* stream, auto*) { WriteBody(*stream); };
  const auto receive = [](auto&, HttpResponse* response, HttpStream* stream, auto*) {
    response->set_body(CountBody(*stream));
  };
  Server server;
  server.AddHttpHandler("/body", NewHttpStreamHandler(HttpMethod::Get, send));
  server.AddHttpHandler("/body", NewHttpStreamHandler(HttpMethod::Put, receive));
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
