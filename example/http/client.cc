// Calls the URLs of http_server.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <string>
#include <utility>

#include "flare/fiber/future.h"
#include "flare/init.h"
#include "flare/rpc/http_client.h"

DEFINE_string(site, "http://127.0.0.1:5567", "The server to call.");

namespace example {

flare::Status Probe(const flare::HttpClient& client, const std::string& site) {
  auto later = client.GetAsync(site + "/readyz");
  const auto health = client.Get(site + "/healthz");
  if (!health) return health.error();
  fmt::print("{} {}", static_cast<int>(health->status()), health->body());

  const auto readiness = flare::fiber::BlockingGet(&later);
  return readiness ? flare::Status() : readiness.error();
}

flare::Status Copy(const flare::HttpClient& client, const std::string& site) {
  flare::HttpTransfer download = client.Download(site + "/squares");
  const auto head = download.ReadHead();
  if (!head) return head.error();
  if (head->status() != flare::HttpStatus::OK) return flare::Status(1404, "there is no export");

  flare::HttpRequest put;
  put.set_method(flare::HttpMethod::Put);
  flare::HttpTransfer upload = client.Upload(site + "/size", put);
  while (auto piece = download.Read()) {
    if (!upload.Write(std::move(*piece))) break;  // Finish will say why.
  }
  if (!download.status().ok()) return download.status();  // This cancels the upload.
  const auto response = upload.Finish();
  if (!response) return response.error();
  fmt::print("copied {}", response->body());
  return {};
}

int Main(int /*argc*/, char** /*argv*/) {
  const flare::HttpClient client;
  flare::Status status = Probe(client, FLAGS_site);
  if (status.ok()) status = Copy(client, FLAGS_site);
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
