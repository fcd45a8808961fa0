#include "flare/init/internal/quit_signal.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <mutex>

#include "flare/base/chrono.h"
#include "flare/fiber/blocking_region.h"
#include "flare/init.h"

namespace flare {
namespace {

// How long a program has, after a signal, to get from Server::Start to WaitForQuitSignal.
constexpr time_t kHoldSeconds = 5;
constexpr std::chrono::seconds kRepeatWindow{1};

std::atomic<bool> quitting{false};
std::atomic<bool> asked{false};  // Whether the program has shown that it will stop by itself.
std::atomic<bool> holding{false};
timer_t reminder;  // Exists while holding. It sends SIGTERM.
sem_t quit;        // One of the few things that a signal handler may use to wake a thread.

// timeout(1) and others signal a process and then its group, which is one request. A terminal's
// signals come from the kernel, so a second Ctrl-C always counts.
bool IsRepeat(int number, const siginfo_t& info) {
  static constinit std::atomic<SteadyTime> first_at[2]{};
  const SteadyTime now = ReadSteadyClock();
  SteadyTime first{};
  if (first_at[number == SIGINT].compare_exchange_strong(first, now)) return false;
  return info.si_code != SI_KERNEL && now - first < kRepeatWindow;
}

// As the signal would have without a handler.
[[noreturn]] void DieOf(int number) {
  signal(number, SIG_DFL);
  sigset_t just_this;
  sigemptyset(&just_this);
  sigaddset(&just_this, number);
  pthread_sigmask(SIG_UNBLOCK, &just_this, nullptr);
  raise(number);
  _exit(128 + number);  // The kernel spares PID 1. A shell would report this code.
}

void OnQuitSignal(int number, siginfo_t* info, void* /*context*/) {
  if (!asked && !holding) DieOf(number);
  if (info->si_code == SI_TIMER && asked) return;
  if (IsRepeat(number, *info)) return;
  if (quitting.exchange(true)) DieOf(number);
  const int saved_errno = errno;
  if (holding && !asked) {
    const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = kHoldSeconds, .tv_nsec = 0}};
    timer_settime(reminder, 0, &once, nullptr);
  }
  sem_post(&quit);
  errno = saved_errno;
}

void CatchQuitSignals() {
  static std::once_flag once;
  std::call_once(once, [] {
    sem_init(&quit, /*pshared=*/0, /*value=*/0);
    // A forked child has promised nothing, so these signals end it until it asks for them itself.
    pthread_atfork(nullptr, nullptr, [] { asked = holding = false; });
  });
  struct sigaction action {};
  action.sa_sigaction = OnQuitSignal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

// A shell starts a background job with SIGINT ignored, which is no sign of a handler.
bool HasHandler(int number) {
  struct sigaction action {};
  sigaction(number, nullptr, &action);
  return action.sa_handler != SIG_DFL && (number != SIGINT || action.sa_handler != SIG_IGN);
}

}  // namespace

void internal::HoldQuitSignals() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (HasHandler(SIGINT) || HasHandler(SIGTERM)) return;
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGTERM;
    if (timer_create(CLOCK_MONOTONIC, &event, &reminder) != 0) return;
    holding = true;
    CatchQuitSignals();
  });
}

bool CheckForQuitSignal() {
  if (!asked) asked = true;
  static std::once_flag once;
  std::call_once(once, CatchQuitSignals);
  return quitting;
}

void WaitForQuitSignal() {
  const fiber::BlockingRegion blocking;
  while (!CheckForQuitSignal()) sem_wait(&quit);
  sem_post(&quit);  // For the next waiter.
}

}  // namespace flare
