// The server of tools/bench/soak: echoes, streams and large replies, in the clear and over TLS.
#include <gflags/gflags.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "echo.flare.pb.h"
#include "example/echo/workload.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "programs/soak.flare.pb.h"
#include "tools/bench/programs/soak_piece.h"

DEFINE_uint32(port, 5567, "The port to listen on in the clear.");
DEFINE_uint32(tls_port, 5568, "The port to listen on with TLS.");
DEFINE_string(tls_certificate_file, "", "The certificate for that port.");
DEFINE_string(tls_private_key_file, "", "The key of that certificate.");
DEFINE_uint32(fiber_sleep_us, 0, "Each echo waits on its fiber for this long.");
DEFINE_int32(fail_with, 0, "Fail every call with this code, to test the soak.");
DEFINE_bool(spoil, false, "Change the last byte of each echo and piece, to test the soak.");

namespace flare::bench {
namespace {

namespace echo = example::protobuf_echo;

bool Fails(RpcServerController* controller) {
  if (FLAGS_fail_with != 0) controller->SetFailed(FLAGS_fail_with, "--fail_with is set");
  return FLAGS_fail_with != 0;
}

void MaybeSpoil(std::string* bytes) {
  if (FLAGS_spoil && !bytes->empty()) bytes->back() ^= 1;
}

Piece MaybeSpoiled(Piece piece) {
  MaybeSpoil(piece.mutable_data());
  return piece;
}

class Echoer : public echo::SyncEchoService {
  void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
            RpcServerController* controller) override {
    example::OccupyThread();
    this_fiber::SleepFor(std::chrono::microseconds(FLAGS_fiber_sleep_us));
    if (Fails(controller)) return;
    response->set_body(request.body());
    MaybeSpoil(response->mutable_body());
    controller->SetResponseAttachment(controller->GetRequestAttachment());
  }
};

class Streamer : public SyncSoak {
  void Fetch(const Plan& plan, Piece* piece, RpcServerController* controller) override {
    if (Fails(controller)) return;
    *piece = MaybeSpoiled(MakePiece(plan, 0));
  }

  void Download(const Plan& plan, StreamWriter<Piece> writer,
                RpcServerController* controller) override {
    if (Fails(controller)) return;
    Enter(plan);
    for (uint32_t i = 0; plan.pieces() == 0 || i != plan.pieces(); ++i) {
      example::OccupyThread();
      if (!writer.Write(MaybeSpoiled(MakePiece(plan, i)))) break;
    }
    Leave(plan, /*saw_an_end=*/false);
  }

  void Upload(StreamReader<Piece> reader, Receipt* receipt,
              RpcServerController* controller) override {
    if (Fails(controller)) return;
    for (uint32_t i = 0; const auto piece = reader.Read(); ++i) {
      example::OccupyThread();
      if (IsPiece(MaybeSpoiled(*piece), piece->plan(), i)) {
        receipt->set_right(receipt->right() + 1);
      } else {
        receipt->set_wrong(receipt->wrong() + 1);
      }
    }
  }

  void Mirror(StreamReader<Piece> reader, StreamWriter<Piece> writer,
              RpcServerController* controller) override {
    if (Fails(controller)) return;
    auto piece = reader.Read();
    if (!piece) return;
    const Plan plan = piece->plan();
    Enter(plan);
    for (; piece; piece = reader.Read()) writer.Write(MaybeSpoiled(*piece));
    Leave(plan, reader.status().ok());
  }

  void GetFate(const Plan& plan, Fate* fate, RpcServerController*) override {
    const std::lock_guard lock(mutex_);
    if (const auto found = fates_.find(plan.id()); found != fates_.end()) *fate = found->second;
  }

  void Enter(const Plan& plan) {
    const std::lock_guard lock(mutex_);
    fates_[plan.id()].set_running(true);
  }

  void Leave(const Plan& plan, bool saw_an_end) {
    const std::lock_guard lock(mutex_);
    fates_.erase(plan.id());
    if (saw_an_end && plan.pieces() == 0) fates_[plan.id()].set_saw_an_end(true);
  }

  std::mutex mutex_;
  std::map<uint64_t, Fate> fates_;  // A handler that has ended as it should has none.
};

int Main(int /*argc*/, char** /*argv*/) {
  Server server;
  server.AddService(std::make_unique<Echoer>());
  server.AddService(std::make_unique<Streamer>());
  server.AddHttpHandler("/hi", NewHttpGetHandler([](auto&, HttpResponse* response, auto*) {
                          response->set_body("hi");
                        }));
  server.AddHttpHandler("/items", NewHttpPostHandler([](auto&&...) {}));
  server.ListenOn(EndpointFromIpv4("127.0.0.1", FLAGS_tls_port),
                  {.certificate_file = FLAGS_tls_certificate_file,
                   .private_key_file = FLAGS_tls_private_key_file});
  server.ListenOn(EndpointFromIpv4("127.0.0.1", FLAGS_port));
  if (!server.Start()) return 1;
  WaitForQuitSignal();
  return 0;
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
