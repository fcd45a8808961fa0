#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "flare/fiber/blocking_region.h"
#include "flare/init.h"

namespace flare {
namespace {

std::atomic<bool> quitting{false};
sem_t quit;  // One of the few things that a signal handler may use to wake a thread.

void OnQuitSignal(int number) {
  if (quitting.exchange(true)) {
    signal(number, SIG_DFL);
    raise(number);
  }
  sem_post(&quit);
}

void CatchQuitSignals() {
  static std::once_flag once;
  std::call_once(once, [] {
    sem_init(&quit, /*pshared=*/0, /*value=*/0);
    struct sigaction action {};
    action.sa_handler = OnQuitSignal;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
  });
}

}  // namespace

bool CheckForQuitSignal() {
  CatchQuitSignals();
  return quitting;
}

void WaitForQuitSignal() {
  const fiber::BlockingRegion blocking;
  while (!CheckForQuitSignal()) sem_wait(&quit);
  sem_post(&quit);  // For the next waiter.
}

}  // namespace flare
