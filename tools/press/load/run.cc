#include "tools/press/load/run.h"

#include <algorithm>
#include <random>
#include <thread>

#include "tools/press/report/result.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kInterruptCheck{50};  // Prompt to a person.

// After the window, calls get their timeout and this much more, so all that left on time end.
constexpr milliseconds kDrainMargin{200};
constexpr milliseconds kDrainAfterInterrupt{250};

// Time for a server that is not overloaded to have written its /metrics when the window opens.
constexpr milliseconds kScrapeLead{20};
constexpr seconds kScrapeTimeout{5};  // An overloaded one queues the request behind our calls.

double ToSeconds(Nanoseconds duration) { return std::chrono::duration<double>(duration).count(); }

Nanoseconds FromSeconds(double s) {
  return std::chrono::round<Nanoseconds>(std::chrono::duration<double>(s));
}

Books OpenBooks(const Settings& settings) {
  const SteadyTime start = ReadSteadyClock() + FromSeconds(settings.warmup_s());
  const bool ends = settings.duration_s() > 0;
  return {start, ends ? start + FromSeconds(settings.duration_s()) : kNever, settings.rate() > 0};
}

}  // namespace

Run::Run(const Rig& rig, const Settings& settings)
    : rig_(rig),
      books_(OpenBooks(settings)),
      press_usage_(rig.press),
      server_usage_(rig.server),
      second_began_(books_.start()) {
  *result_.mutable_settings() = settings;
  *result_.add_hosts() = rig.host;
  result_.set_start_unix_s(ToSeconds(std::chrono::system_clock::now().time_since_epoch()) +
                           settings.warmup_s());
  // If this fails, so does every call, with the reason.
  channel_.Open(rig.channel_uri,
                {.override_nslb = rig.override_nslb,
                 .max_connections_per_server = static_cast<int>(settings.connections())});
  StartLanes(books_.start() - FromSeconds(settings.warmup_s()));
}

Run::~Run() {
  books_.EndEarly(std::min(books_.end(), ReadSteadyClock()));
  lanes_.clear();
}

Result Run::Measure() {
  FollowWindow();
  if (before_window_) after_window_.emplace(rig_.remote, kScrapeTimeout);
  Drain();
  books_.Collect(second_);
  AddSecond(std::max(books_.end(), second_.last_ok));
  EnterUnfinished();
  WriteDown();
  if (const Status status = WriteDownMetrics(); !status.ok()) {
    result_.add_warnings("the server's own figures are missing: " + ToPrintable(status.message()));
  }
  Conclude(result_);
  return result_;
}

bool Run::HasCallsInFlight() const {
  return !std::ranges::all_of(lanes_, [](const auto& lane) { return lane->WaitUntilDone({}); });
}

bool Run::AwaitUnfinished() const {
  for (const auto& lane : lanes_) {
    while (!lane->WaitUntilDone(ReadSteadyClock() + kInterruptCheck)) {
      if (rig_.interrupted()) return false;
    }
  }
  return true;
}

void Run::StartLanes(SteadyTime begin) {
  const Settings& settings = result_.settings();
  const Schedule::Plan plan = {.start = begin,
                               .rate = settings.rate(),
                               .poisson = settings.poisson(),
                               .seed = std::random_device()(),
                               .lanes = std::min(rig_.host.workers(), settings.max_pending())};
  const auto new_caller = [this, settings] { return rig_.workload->NewCaller(channel_, settings); };
  for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
    std::optional<Schedule> schedule;
    if (plan.rate > 0) schedule.emplace(plan, lane);
    const uint32_t share = (settings.max_pending() + lane) / plan.lanes;
    lanes_.push_back(std::make_unique<Lane>(books_, new_caller, share, schedule));
  }
}

// An interruption ends the sleep and the window. Returns whether there was none.
bool Run::SleepUntil(SteadyTime time) {
  for (SteadyTime now = ReadSteadyClock(); now < time && !result_.interrupted();
       now = ReadSteadyClock()) {
    if (rig_.interrupted()) {
      result_.set_interrupted(true);
      books_.EndEarly(now);
    } else {
      std::this_thread::sleep_until(std::min(time, now + kInterruptCheck));
    }
  }
  return !result_.interrupted();
}

void Run::FollowWindow() {
  const auto mark = [this] {
    press_usage_.Mark();
    server_usage_.Mark();
  };
  if (SleepUntil(books_.start() - kScrapeLead) && !rig_.remote.empty()) {
    before_window_.emplace(rig_.remote, kScrapeTimeout);
  }
  SleepUntil(books_.start());
  mark();
  for (;;) {
    const auto passed = std::chrono::floor<seconds>(second_began_ - books_.start());
    SleepUntil(std::min(books_.start() + passed + seconds(1), books_.end()));
    const SteadyTime now = ReadSteadyClock();
    if (now >= books_.end()) return mark();
    books_.Collect(second_);
    mark();
    AddSecond(now);
  }
}

void Run::Drain() {
  SteadyTime deadline =
      ReadSteadyClock() + milliseconds(result_.settings().timeout_ms()) + kDrainMargin;
  for (const auto& lane : lanes_) {
    for (SteadyTime now = ReadSteadyClock(); now < deadline; now = ReadSteadyClock()) {
      if (lane->WaitUntilDone(std::min(deadline, now + kInterruptCheck))) break;
      if (!rig_.interrupted()) continue;
      result_.set_interrupted(true);
      deadline = std::min(deadline, now + kDrainAfterInterrupt);
    }
  }
  for (const auto& lane : lanes_) lane->Stop();
  books_.Close();
}

// Their ages go among the latencies: to leave out the slowest calls would flatter the server.
void Run::EnterUnfinished() {
  Histogram ages;
  for (const auto& lane : lanes_) lane->RecordUnfinished(ReadSteadyClock(), ages, total_.service);
  total_.latency.Add(ages);
  result_.set_unfinished(static_cast<double>(ages.count()));
}

void Run::AddSecond(SteadyTime now) {
  if (now > second_began_) {
    Second& second = *result_.add_series();
    second.set_end_s(ToSeconds(now - books_.start()));
    second.set_ok(static_cast<double>(second_.ok));
    second.set_failed(static_cast<double>(second_.failed));
    second.set_qps(second.ok() / ToSeconds(now - second_began_));
    if (second_.latency.count() > 0) {
      second.set_p50_us(ToMicros(second_.latency.Percentile(50)));
      second.set_p99_us(ToMicros(second_.latency.Percentile(99)));
      second.set_max_us(ToMicros(second_.latency.max()));
    }
    if (const auto& used = press_usage_.latest()) second.set_press_cpu_percent(used->cpu_percent());
    if (const auto& used = server_usage_.latest())
      second.set_server_cpu_percent(used->cpu_percent());
    if (rig_.on_second) rig_.on_second(second);
  }
  total_.Add(second_);
  second_.Clear();
  second_began_ = now;
}

void Run::WriteDown() {
  result_.set_ok(static_cast<double>(total_.ok));
  result_.set_failed(static_cast<double>(total_.failed));
  result_.set_ended_in_window(static_cast<double>(total_.ended_in_window));
  result_.set_window_s(std::max(ToSeconds(books_.end() - books_.start()), 0.0));
  result_.set_elapsed_s(std::max(result_.window_s(), ToSeconds(total_.last_ok - books_.start())));
  for (const auto& [cause, entry] : total_.failures) {
    Failure& failure = *result_.add_failures();
    failure.set_cause(cause);
    failure.set_count(static_cast<double>(entry.count));
    failure.set_example(ToPrintable(entry.example));
  }
  *result_.mutable_latency_histogram() = Save(total_.latency);
  if (result_.settings().rate() > 0) {
    result_.set_held(static_cast<double>(total_.held));
    *result_.mutable_service_histogram() = Save(total_.service);
    *result_.mutable_lag_histogram() = Save(total_.lag);
  }
  if (const auto& used = press_usage_.total()) *result_.mutable_press() = *used;
  if (const auto& used = server_usage_.total()) {
    *result_.mutable_server() = *used;
  } else if (!rig_.server.empty()) {
    result_.add_warnings("a server process has ended, so its CPU and memory are unknown");
  }
}

Expected<RemoteMeter::Reading> Run::Await(RemoteMeter::Scrape& scrape) {
  while (!scrape.WaitUntil(ReadSteadyClock() + kInterruptCheck)) {
    if (!rig_.interrupted()) continue;
    scrape.WaitUntil(ReadSteadyClock() + kDrainAfterInterrupt);
    break;
  }
  return scrape.Finish();
}

Status Run::WriteDownMetrics() {
  if (!rig_.why_no_metrics.empty()) result_.set_why_no_metrics(rig_.why_no_metrics);
  // Over a shorter window, the figures would mostly be those of writing the pages.
  if (!before_window_ || !after_window_ || books_.end() - books_.start() < kScrapeLead) return {};
  const auto before = Await(*before_window_);
  if (!before) return before.error();
  const auto after = Await(*after_window_);
  if (!after) return after.error();
  return RemoteMeter::WriteDown(*before, *after, result_);
}

Result RunSequence::Measure(const Settings& settings) {
  if (!runs_.empty() && runs_.back().AwaitUnfinished()) runs_.pop_back();
  return runs_.emplace_back(rig_, settings).Measure();
}

bool RunSequence::HasCallsInFlight() const {
  return std::ranges::any_of(runs_, &Run::HasCallsInFlight);
}

}  // namespace flare::press
