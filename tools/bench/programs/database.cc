// An echo server whose calls each run one query, which takes as many seconds as the body says.
#include "flare/postgres/database.h"

#include <gflags/gflags.h>

#include <memory>
#include <string>
#include <utility>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/base/logging.h"
#include "flare/init.h"

DEFINE_string(postgres, "", "The database's URI.");
DEFINE_uint32(connections, 16, "The most connections to it.");

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;

class Querier : public example::protobuf_echo::SyncEchoService {
 public:
  explicit Querier(postgres::Database db) : db_(std::move(db)) {}

 private:
  void Echo(const EchoRequest& request, EchoResponse* response,
            RpcServerController* controller) override {
    const auto text =
        db_.QueryOne<std::string>("SELECT $1::text FROM pg_sleep($1::float8)", request.body());
    if (!text) return controller->SetFailed(text.error());
    response->set_body(*text);
  }

  const postgres::Database db_;
};

int Main(int /*argc*/, char** /*argv*/) {
  const auto db = postgres::Database::Open(FLAGS_postgres, {.max_connections = FLAGS_connections});
  if (!db) {
    FLARE_LOG_ERROR("Cannot use --postgres: {}", db.error().message());
    return 2;
  }
  Server server;
  server.AddService(std::make_unique<Querier>(*db));
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
