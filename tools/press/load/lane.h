#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/semaphore.h"
#include "tools/press/load/books.h"
#include "tools/press/load/schedule.h"

namespace flare::press {

// One worker's share of the load: fibers that each make one call at a time until the window of the
// books ends. Lanes share nothing that is written.
//
// In a closed loop, a fiber starts its next call when the last has ended. In an open loop, a pacer
// hands each call, when it is due, to the fiber that was busy last, or to a new one.
class alignas(kCacheLineBytes) Lane {
 public:
  using CallerFactory = std::function<std::unique_ptr<Caller>()>;

  // Starts at once. Without a schedule, the loop is closed.
  Lane(Books& books, CallerFactory new_caller, uint32_t max_pending,
       const std::optional<Schedule>& schedule);
  // Waits for the calls in flight. The window must have ended.
  ~Lane();

  // Returns whether every call that was due has ended.
  bool WaitUntilDone(SteadyTime deadline) const { return done_.wait_until(deadline); }

  // Starts no more calls, even if some are overdue. The window must have ended.
  void Stop();

  // After Stop, and with the books closed: adds each call that is still in flight, or never left.
  void AddUnfinished(SteadyTime now, Tally& sum);

 private:
  struct alignas(kCacheLineBytes) Slot final : MessageLog {
    explicit Slot(Books& its_books) : books(its_books) {}

    void NoteSent() override { books.EnterSent(ticket, ReadSteadyClock()); }
    void NoteReceived() override { books.EnterReceived(ticket, ReadSteadyClock()); }

    Books& books;
    Ticket ticket;
    fiber::CountingSemaphore go{0};  // Released with no call on the ticket, it ends the fiber.
    Fiber fiber;
  };

  void Run();
  Slot& AddSlot(void (Lane::*loop)(Slot&));
  void CallBackToBack(Slot& slot);
  void Pace(Schedule& schedule);
  void Launch(SteadyTime due, bool held);
  void CallWhenTold(Slot& slot);

  Books& books_;
  const CallerFactory new_caller_;
  const uint32_t max_pending_;

  // Run's, until it counts down `launched_`.
  std::optional<Schedule> schedule_;
  std::vector<std::unique_ptr<Slot>> slots_;

  fiber::CountingSemaphore vacancies_;  // max_pending, less the calls in flight.
  std::mutex idle_mutex_;
  std::vector<Slot*> idle_;

  std::atomic<bool> stopping_{false};
  fiber::Latch launched_{1};
  fiber::Latch done_{1};
  Fiber fiber_;
};

}  // namespace flare::press
