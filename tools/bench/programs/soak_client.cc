// The calls of tools/bench/soak that press does not make: streams and large replies, side by side
// on one channel. It checks every byte, and writes its counts as JSON, by kind of call.
#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "programs/soak.flare.pb.h"
#include "tools/bench/programs/loopback.h"
#include "tools/bench/programs/soak_piece.h"

DEFINE_string(server_addr, "flare://127.0.0.1:5567", "The server's URI.");
DEFINE_double(duration_s, 1, "For how long calls are begun.");
DEFINE_double(stream_rate, 0, "Streams a second, of each kind: whole, cancelled and abandoned.");
DEFINE_double(large_rate, 0, "Large replies a second.");
DEFINE_uint32(large_bytes, 10'000'000, "The size of those.");
DEFINE_uint32(timeout_s, 60, "A call that takes longer is lost.");
DEFINE_string(json, "/dev/stdout", "Where the counts go.");

namespace flare::bench {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kPieceBytes[] = {1, 16, 1000, 30'000, 300'000};
constexpr uint32_t kMostPieces = 16;

struct Fault {
  bool wrong;  // Or else the call is lost.
  std::string why;
};
using Outcome = std::optional<Fault>;

Outcome Wrong(std::string why) { return Fault{true, std::move(why)}; }
Outcome Lost(const Status& status) { return Fault{false, status.ToString()}; }

// Makes one call after the other, of one kind.
class Caller {
 public:
  using Kind = Outcome (Caller::*)();

  explicit Caller(const Soak_SyncStub& stub) : stub_(stub), random_(std::random_device()()) {}

  // Makes at least one call. Returns a member of a JSON object.
  std::string Run(const char* name, Kind kind, double rate) {
    const auto end = ReadSteadyClock() + Seconds(FLAGS_duration_s);
    uint64_t ok = 0;
    uint64_t wrong = 0;
    uint64_t lost = 0;
    for (auto next = ReadSteadyClock(); std::max(next, ReadSteadyClock()) < end || !plan_.id();
         next += Seconds(std::exponential_distribution(rate)(random_))) {
      this_fiber::SleepUntil(next);
      plan_.set_id(random_() | 1);
      plan_.set_piece_bytes(kPieceBytes[random_() % std::size(kPieceBytes)]);
      plan_.set_pieces(1 + random_() % kMostPieces);
      controller_.Reset();
      controller_.SetTimeout(std::chrono::seconds(FLAGS_timeout_s));
      const Outcome fault = (this->*kind)();
      ++(!fault ? ok : fault->wrong ? wrong : lost);
      if (fault) fmt::print(stderr, "{}, {}: {}\n", FLAGS_server_addr, name, fault->why);
    }
    return fmt::format(R"("{}": {{"ok": {}, "wrong": {}, "lost": {}}})", name, ok, wrong, lost);
  }

  Outcome Large() {
    plan_.set_piece_bytes(FLAGS_large_bytes);
    const auto piece = stub_.Fetch(plan_, &controller_);
    if (!piece) return Lost(piece.error());
    return IsPiece(*piece, plan_, 0) ? Outcome() : Wrong("the reply differs");
  }

  Outcome Whole() { return random_() % 3 == 0 ? Upload() : Converse(Ending::kWhole); }
  Outcome Cancelled() { return BreakOff(Ending::kCancelled); }
  Outcome Abandoned() { return BreakOff(Ending::kAbandoned); }

 private:
  enum class Ending : uint8_t { kWhole, kCancelled, kAbandoned };

  static std::chrono::nanoseconds Seconds(double count) {
    return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(count));
  }

  Outcome Upload() {
    auto [reader, writer] = stub_.Upload(&controller_);
    for (uint32_t i = 0; i != plan_.pieces(); ++i) writer.Write(MakePiece(plan_, i));
    writer.Close();
    const auto receipt = reader.Read();
    if (!receipt) return Lost(reader.status());
    const bool whole = receipt->right() == plan_.pieces() && receipt->wrong() == 0;
    return whole ? Outcome() : Wrong("the server got other pieces than were sent");
  }

  // A download, or a stream in both directions.
  Outcome Converse(Ending ending) {
    const uint32_t count = plan_.pieces();
    if (ending != Ending::kWhole) plan_.set_pieces(0);
    if (random_() % 2 == 0) {
      auto reader = stub_.Download(plan_, &controller_);
      return Read(reader, nullptr, count, ending);
    }
    auto [reader, writer] = stub_.Mirror(&controller_);
    return Read(reader, &writer, count, ending);
  }

  Outcome Read(StreamReader<Piece>& reader, StreamWriter<Piece>* writer, uint32_t count,
               Ending ending) {
    uint32_t index = 0;
    for (; index != count; ++index) {
      if (writer) writer->Write(MakePiece(plan_, index));
      const auto piece = reader.Read();
      if (!piece) return reader.status().ok() ? Wrong("pieces are missing") : Lost(reader.status());
      if (!IsPiece(*piece, plan_, index)) return Wrong("a piece differs");
      if (random_() % 32 == 0) this_fiber::SleepFor(50ms);  // So that the server has to wait.
    }
    if (ending == Ending::kAbandoned) return {};
    if (ending == Ending::kCancelled) {
      controller_.StartCancel();
      for (; const auto piece = reader.Read(); ++index) {
        if (!IsPiece(*piece, plan_, index)) return Wrong("a piece differs");
      }
      const Status status = reader.status();
      if (status.code() == rpc::STATUS_CANCELLED) return {};
      return Wrong("it ended as " + status.ToString());
    }
    if (writer) writer->Close();
    if (reader.Read()) return Wrong("there is a piece too many");
    return reader.status().ok() ? Outcome() : Lost(reader.status());
  }

  // The handler must learn of it, well before the call's timeout would tell it.
  Outcome BreakOff(Ending ending) {
    if (Outcome fault = Converse(ending)) return fault;
    RpcClientController controller;
    controller.SetTimeout(ReadSteadyClock() + Seconds(FLAGS_timeout_s / 2.0));
    for (bool seen_running = false;; seen_running = true) {
      this_fiber::SleepFor(10ms);
      const auto fate = stub_.GetFate(plan_, &controller);
      if (!fate && seen_running) return Fault{false, "its handler was not seen to end"};
      if (!fate) return Lost(fate.error());
      if (fate->saw_an_end()) return Wrong("its handler took it for complete");
      if (!fate->running()) return {};
    }
  }

  Soak_SyncStub stub_;
  std::mt19937_64 random_;
  RpcClientController controller_;
  Plan plan_;
};

int Main(int /*argc*/, char** /*argv*/) {
  const struct {
    const char* name;
    Caller::Kind kind;
    double rate;
  } loads[] = {{"whole streams", &Caller::Whole, FLAGS_stream_rate},
               {"cancelled streams", &Caller::Cancelled, FLAGS_stream_rate},
               {"abandoned streams", &Caller::Abandoned, FLAGS_stream_rate},
               {"large replies", &Caller::Large, FLAGS_large_rate}};
  const Soak_SyncStub stub(FLAGS_server_addr);
  std::vector<std::string> counts(std::size(loads));
  std::vector<Fiber> fibers;
  for (size_t i = 0; i != counts.size(); ++i) {
    if (loads[i].rate <= 0) continue;
    fibers.emplace_back(
        [&, i] { counts[i] = Caller(stub).Run(loads[i].name, loads[i].kind, loads[i].rate); });
  }
  for (Fiber& fiber : fibers) fiber.join();
  std::erase(counts, "");
  std::ofstream file(FLAGS_json);
  file << fmt::format("{{{}}}\n", fmt::join(counts, ", ")) << std::flush;
  if (!file) Die("cannot write " + FLAGS_json);
  return 0;
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
