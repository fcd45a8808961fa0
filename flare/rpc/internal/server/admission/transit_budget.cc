#include "flare/rpc/internal/server/admission/transit_budget.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

// Enough that slow links do not leave the server idle, and few enough that their requests end.
constexpr size_t kReceiversWhenTight = 32;

size_t Sum(const TransitBudget::Bytes& bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), size_t{0});
}

}  // namespace

void TransitBudget::Set(Account& account, const Bytes& bytes) {
  const Bytes before = std::exchange(account.bytes_, bytes);
  bool fell = false;
  for (size_t kind = 0; kind != kKinds; ++kind) {
    if (bytes[kind] == before[kind]) continue;
    groups_[account.group_].held[kind] += bytes[kind] - before[kind];
    fell |= bytes[kind] < before[kind];
  }
  if (account.stalled_bytes_ > Sum(bytes)) NoteStalled(account, 0);
  if (fell) WakeLine();
}

void TransitBudget::Set(Account& account, Kind kind, size_t bytes) {
  Bytes all = account.bytes_;
  all[kind] = bytes;
  Set(account, all);
}

void TransitBudget::Repay(size_t group, size_t bytes) {
  groups_[group].held[kUnsent] -= bytes;
  WakeLine();
}

TransitBudget::Bytes TransitBudget::Held() const {
  Bytes held{};
  for (const Group& group : groups_) {
    for (size_t kind = 0; kind != kKinds; ++kind) held[kind] += group.held[kind].load();
  }
  return held;
}

bool TransitBudget::Reaches(const Bytes& held, Kind kind, Level level) const {
  return Sum(held) / level >= limit_ / 2 && held[kind] / level >= limit_ / 8;
}

TransitBudget::Excess TransitBudget::ArrivingExcess(size_t one_request) const {
  const Bytes held = Held();
  if (Reaches(held, kArriving, kOverdrawn)) return Excess::kGreat;
  const size_t overdraft = std::max(held[kArriving], limit_) - limit_;
  return overdraft > one_request ? Excess::kSome : Excess::kNone;
}

// How many of the line may be read.
size_t TransitBudget::CountReceivers() const {
  const Bytes held = Held();
  if (!Reaches(held, kArriving, kTight)) return SIZE_MAX;
  return Reaches(held, kArriving, kFull) ? 1 : kReceiversWhenTight;
}

bool TransitBudget::MayReceive(Account& account) {
  if (!account.place_ && !Reaches(kArriving, kTight)) return true;
  const SpinGuard guard(lock_);
  if (!account.place_) account.place_ = line_.insert(line_.end(), {&account.connection_});
  has_line_ = true;
  size_t receivers = CountReceivers();
  bool may = receivers >= line_.size();
  for (auto place = line_.begin(); !may && receivers != 0; ++place, --receivers) {
    may = place == *account.place_;
  }
  (*account.place_)->waits = !may;
  return may;
}

void TransitBudget::StepAside(Account& account) {
  if (!account.place_) return;
  {
    const SpinGuard guard(lock_);
    line_.erase(*account.place_);
    account.place_.reset();
    has_line_ = !line_.empty();
  }
  WakeLine();
}

void TransitBudget::WakeLine() {
  if (!has_line_.load()) return;
  std::vector<RefPtr<Connection>> woken;
  {
    const SpinGuard guard(lock_);
    size_t receivers = CountReceivers();
    for (auto place = line_.begin(); place != line_.end() && receivers != 0; ++place, --receivers) {
      if (std::exchange(place->waits, false)) woken.emplace_back(place->connection);
    }
  }
  for (const RefPtr<Connection>& connection : woken) connection->Poke();
}

bool TransitBudget::NoteStalled(Account& account, size_t bytes) {
  if (bytes == 0 && account.stalled_bytes_ == 0) return false;
  if (bytes != 0) StepAside(account);
  const SpinGuard guard(lock_);
  if (account.stalled_bytes_ != 0) --stalled_accounts_;
  stalled_bytes_ += bytes - std::exchange(account.stalled_bytes_, bytes);
  if (bytes == 0) return false;
  ++stalled_accounts_;
  return Sum(Held()) >= limit_ && stalled_bytes_ >= limit_ / 2 &&
         bytes >= stalled_bytes_ / stalled_accounts_;
}

}  // namespace flare::internal
