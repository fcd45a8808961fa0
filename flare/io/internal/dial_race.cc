#include "flare/io/internal/dial_race.h"

#include <poll.h>
#include <sys/epoll.h>

#include <cerrno>
#include <utility>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kHeadStart{250};  // As RFC 8305 recommends.

// Such an error says nothing of the server: this host lacks the address's family.
bool IsLocal(int error) {
  return error == EAFNOSUPPORT || error == EADDRNOTAVAIL || error == ENETUNREACH;
}

}  // namespace

// It holds a reference to itself from Start until End. All but `outcome_` is its strand's.
class DialRace::Runner final : public RefCounted<Runner>, private Pollable, private Timer {
 public:
  explicit Runner(std::vector<Endpoint> addresses) : addresses_(std::move(addresses)) {}

  void Start(Function<void()> on_end) {
    Ref();
    on_end_ = std::move(on_end);
    group_ = &CurrentGroup();
    registration_ = group_->poller().Add(this);
    registration_.Raise(kStart);
  }

  // The scheduler stays until End, which the lock puts off.
  void Abandon() {
    const SpinGuard guard(lock_);
    if (group_ && outcome_.error == EINPROGRESS) registration_.Raise(kShutdown);
  }

  int Take(UniqueFd* socket) {
    const SpinGuard guard(lock_);
    std::swap(*socket, outcome_.socket);
    return outcome_.error;
  }

 private:
  static constexpr uint32_t kStart = kFirstOwnEvent;
  static constexpr uint32_t kDialNext = kFirstOwnEvent << 1;

  struct Outcome {
    int error = EINPROGRESS;
    UniqueFd socket = {};
  };

  void OnExpired() override { registration_.Raise(kDialNext); }

  void OnEvents(uint32_t events) override {
    if ((events & kStart) && registration_.Watch(-1, 0) != 0) events |= kShutdown;
    if (events & kShutdown) return End({ESHUTDOWN});
    if (UniqueFd winner = TakeConnected()) return End({0, std::move(winner)});
    if ((events & kDialNext) || dialling_.empty()) DialNext();
    if (dialling_.empty()) End({error_});
  }

  // Also drops those that have failed.
  UniqueFd TakeConnected() {
    for (UniqueFd& socket : dialling_) {
      pollfd state{.fd = socket.get(), .events = POLLOUT, .revents = 0};
      if (poll(&state, 1, 0) <= 0) continue;
      const int error = TakeSocketError(socket.get());
      if (error == 0) return std::move(socket);
      NoteFailure(error);
      socket = {};
    }
    std::erase_if(dialling_, [](const UniqueFd& socket) { return !socket; });
    return {};
  }

  void DialNext() {
    while (next_ < addresses_.size()) {
      auto socket = ConnectSocket(addresses_[next_++]);
      const int error =
          socket ? registration_.WatchBorrowed(socket->get(), EPOLLOUT) : socket.error().code();
      if (error == 0) {
        dialling_.push_back(std::move(*socket));
        return Arm(TimeAfter(kHeadStart), *group_);
      }
      NoteFailure(error);
    }
  }

  void NoteFailure(int error) {
    if (IsLocal(error_)) error_ = error;
  }

  void End(Outcome outcome) {
    Cancel();
    dialling_.clear();
    {
      const SpinGuard guard(lock_);
      outcome_ = std::move(outcome);
      registration_.Remove(outcome_.socket.get());  // Before its taker can watch it.
    }
    on_end_();
    Unref();
  }

  const std::vector<Endpoint> addresses_;
  Function<void()> on_end_;
  Group* group_ = nullptr;
  Registration registration_;
  size_t next_ = 0;
  std::vector<UniqueFd> dialling_;
  int error_ = EADDRNOTAVAIL;

  SpinLock lock_;
  Outcome outcome_;
};

DialRace::DialRace(std::vector<Endpoint> addresses)
    : runner_(MakeRef<Runner>(std::move(addresses))) {}

DialRace::~DialRace() { runner_->Abandon(); }

void DialRace::Start(Function<void()> on_end) { runner_->Start(std::move(on_end)); }

int DialRace::Take(UniqueFd* socket) { return runner_->Take(socket); }

}  // namespace flare::internal
