#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "flare/rpc/balancing/internal/rotation.h"
#include "flare/rpc/internal/client/backend.h"
#include "flare/rpc/internal/client/connect_pacer.h"

namespace flare::internal {

// One server of a channel, as all groups share it.
struct Target {
  Target(const Protocol& protocol, const ServerAddress& address, int max_connections,
         const ConnectionOptions& options)
      : backend(protocol, address, max_connections, options), fallbacks(address.fallbacks) {}

  Backend backend;
  const std::vector<Endpoint> fallbacks;
  ConnectPacer pacer;
  std::atomic<SteadyTime> quiet_until{SteadyTime()};  // Its ejections are not logged before this.
};

// The server that was picked for one attempt. Call it, once; or use its backend, and Report; or
// Forgo it.
class Ticket {
 public:
  Ticket() = default;
  Ticket(Target* target, SteadyTime now) : target_(target), time_(now) {}
  Ticket(Rotation* rotation, RefPtr<Rotation::Seat> seat, const Route& route, SteadyTime now)
      : target_(seat->target.get()),
        rotation_(rotation),
        seat_(std::move(seat)),
        time_(now),
        key_(route.key()),
        probes_(route.probes()) {}

  explicit operator bool() const { return target_ != nullptr; }
  Backend& backend() const { return target_->backend; }
  ConnectPacer& pacer() const { return target_->pacer; }

  // When its attempt starts, which is later than it was asked for if the call had to wait.
  SteadyTime time() const { return time_; }
  void set_time(SteadyTime time) { time_ = time; }

  // Whether a healthy server is left that the call has not tried.
  bool HasAlternative(const Route& route) const {
    return rotation_ && rotation_->HasAlternative(route);
  }

  // Makes the attempt. If that fails, it tells the balancing. If not, Conclude must follow, once
  // the attempt's status says whether its reply was of any use.
  void Call(Attempt& attempt) {
    attempt.probes = probes_;
    backend().Call(attempt);
    if (!attempt.status.ok()) Report(attempt, /*timed=*/true);
  }
  void Conclude(const Attempt& attempt) {
    if (rotation_ || !attempt.status.ok() || pacer().failing()) Report(attempt, /*timed=*/true);
  }

  // A stream is not `timed`, as its length says nothing of its server's speed.
  void Report(const Attempt& attempt, bool timed);
  // A stream has had its first message, and may go on for long before it is reported.
  void NoteAnswer(const Attempt& attempt);
  // No attempt is made, for that reason.
  void Forgo(const Status& why);

 private:
  bool IsTheKeysFault(int code) const;
  void LogEjection(const Comparison& evidence, const Status& latest, SteadyTime now) const;

  Target* target_ = nullptr;
  Rotation* rotation_ = nullptr;  // Null where there is no choice.
  RefPtr<Rotation::Seat> seat_;
  SteadyTime time_;
  std::optional<uint64_t> key_;
  bool probes_ = false;
  bool answered_ = false;
};

}  // namespace flare::internal
