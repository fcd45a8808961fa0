#include "flare/rpc/internal/client/ticket.h"

#include <fmt/core.h>

#include <chrono>
#include <string>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/client/plain_http.h"

namespace flare::internal {
namespace {

// Every group finds a sick server out for itself, and one that flaps is found out again and again.
constexpr std::chrono::seconds kLogInterval{10};
constexpr size_t kMaxLoggedBytes = 200;

// A plain HTTP call succeeds with any response, but its server is judged by the status.
Status HttpErrorOf(const Attempt& attempt) {
  const int status = static_cast<int>(attempt.request_as<PlainHttpRequest>().response.status());
  if (status < 400) return {};
  return Status(status < 500 ? rpc::STATUS_INVALID_ARGUMENT : rpc::STATUS_INTERNAL,
                fmt::format("HTTP {}", status));
}

bool MayBeTheRequestsFault(int code) {
  switch (code) {
    case rpc::STATUS_PARSE_REQUEST:
    case rpc::STATUS_INVALID_ARGUMENT:
    case rpc::STATUS_NOT_FOUND:
    case rpc::STATUS_ALREADY_EXISTS:
    case rpc::STATUS_PERMISSION_DENIED:
    case rpc::STATUS_RESOURCE_EXHAUSTED:
    case rpc::STATUS_FAILED_PRECONDITION:
    case rpc::STATUS_ABORTED:
    case rpc::STATUS_OUT_OF_RANGE:
    case rpc::STATUS_UNAUTHENTICATED:
      return true;
    default:
      return code > rpc::STATUS_RESERVED_MAX;
  }
}

Verdict Judge(const Attempt& attempt, int code) {
  if (attempt.cancelled || attempt.turned_away) return Verdict::kAbandoned;
  switch (code) {
    case rpc::STATUS_SUCCESS:
      return Verdict::kServed;
    case rpc::STATUS_FAIL_TO_CONNECT:
    case rpc::STATUS_OUT_OF_SERVICE:
      // Without that proof, a relay may be speaking of another server.
      return attempt.never_ran ? Verdict::kGone : Verdict::kRejected;
    case rpc::STATUS_TIMEOUT:
    case rpc::STATUS_IO_ERROR:
      return Verdict::kLost;
    default:
      return Verdict::kRejected;
  }
}

}  // namespace

void Ticket::Report(const Attempt& attempt, bool timed) {
  const bool ok = attempt.status.ok();
  const SteadyTime now = ok ? TaskStartTime() : ReadSteadyClock();
  if (attempt.never_ran && attempt.status.code() == rpc::STATUS_FAIL_TO_CONNECT) {
    pacer().NoteFailure(attempt.status, attempt.started, now);
  } else if (attempt.hung_up) {
    const Status failure(rpc::STATUS_FAIL_TO_CONNECT,
                         "the call was not sent, as another has just " + attempt.status.message());
    pacer().NoteFailure(failure, attempt.started, now);
  } else if (pacer().failing() && !attempt.cancelled && !attempt.turned_away &&
             attempt.status.code() != rpc::STATUS_TIMEOUT) {
    pacer().NoteReached();
  }
  if (!rotation_) return;

  const auto finish = [&](const Status& status) {
    Rotation::Ending ending = {Judge(attempt, status.code()), time_, now, timed, answered_};
    if (key_ && ending.verdict == Verdict::kRejected && IsTheKeysFault(status.code())) {
      ending.verdict = Verdict::kServed;
      ending.timed = false;
    }
    if (const auto evidence = rotation_->Finish(*seat_, ending))
      LogEjection(*evidence, status, now);
  };
  if (ok && &attempt.request.kind == &kPlainHttpRequests) return finish(HttpErrorOf(attempt));
  finish(attempt.status);
}

// Servers that are picked by key get different requests, and so different shares of bad ones.
// STATUS_FAILED, which is what handlers say by default, does not tell whose fault it is. What does
// is whether it keeps to a few keys.
bool Ticket::IsTheKeysFault(int code) const {
  if (code == rpc::STATUS_FAILED) return rotation_->FailsAgain(*seat_, *key_);
  return MayBeTheRequestsFault(code);
}

void Ticket::NoteAnswer(const Attempt& attempt) {
  if (!target_) return;
  if (pacer().failing()) pacer().NoteReached();
  if (rotation_) rotation_->NoteAnswer(*seat_, attempt.started);
  answered_ = true;
}

void Ticket::Forgo(const Status& why) {
  if (!rotation_) return;
  const SteadyTime now = ReadSteadyClock();
  const Verdict verdict =
      why.code() == rpc::STATUS_FAIL_TO_CONNECT ? Verdict::kGone : Verdict::kAbandoned;
  const auto evidence = rotation_->Finish(*seat_, {verdict, time_, now, /*timed=*/false});
  if (evidence) LogEjection(*evidence, why, now);
}

void Ticket::LogEjection(const Comparison& evidence, const Status& latest, SteadyTime now) const {
  SteadyTime quiet_until = target_->quiet_until.load();
  if (now < quiet_until ||
      !target_->quiet_until.compare_exchange_strong(quiet_until, now + kLogInterval)) {
    return;
  }
  const auto& [own, peers] = evidence;
  const std::string why = own.calls == 0
                              ? "it takes no calls"
                              : fmt::format("it failed {} of {} calls, and its peers {} of {}",
                                            own.errors, own.calls, peers.errors, peers.calls);
  FLARE_LOG_WARNING("Ejected {} until it passes a probe: {}. The latest error was {}: {}",
                    seat_->address, why, NameOfStatus(latest.code()),
                    ToPrintable(latest.message().substr(0, kMaxLoggedBytes)));
}

}  // namespace flare::internal
