#include "tools/press/load/run.h"

#include <algorithm>
#include <random>
#include <thread>

#include "flare/rpc/internal/call/call_metrics.h"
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

uint64_t CountResends() {
  uint64_t resends = 0;
  for (const auto& method : internal::CallMetrics::ReadAll(internal::CallMetrics::Side::kClient)) {
    resends += method.resends;
  }
  return resends;
}

}  // namespace

Run::Run(const Rig& rig, const Settings& settings)
    : rig_(rig),
      books_(ReadSteadyClock() + FromSeconds(settings.warmup_s()), settings,
             rig.workload->Methods().size()),
      press_usage_(rig.press),
      server_usage_(rig.server),
      second_began_(books_.start()) {
  *result_.mutable_settings() = settings;
  *result_.add_hosts() = rig.host;
  const std::vector<std::string> methods = rig.workload->Methods();
  for (const std::string& name : methods) {
    (methods.size() == 1 ? &result_ : result_.add_methods())->set_name(ToPrintable(name));
  }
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
  for (const auto& lane : lanes_) lane->AddUnfinished(ReadSteadyClock(), total_);
  WriteDown();
  WriteDownParts();
  if (const Status status = WriteDownMetrics(); !status.ok()) {
    result_.add_warnings("the server's own figures are missing: " + ToPrintable(status.message()));
  }
  Conclude(result_);
  JudgeRecoveries(total_.slices, result_);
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
                               .curve = RateCurve(settings),
                               .poisson = settings.poisson(),
                               .seed = std::random_device()(),
                               .lanes = std::min(rig_.host.workers(), settings.max_pending())};
  const auto new_caller = [this, settings] { return rig_.workload->NewCaller(channel_, settings); };
  for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
    std::optional<Schedule> schedule;
    if (settings.rate() > 0) schedule.emplace(plan, lane);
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
      books_.EndEarly(ReadSteadyClock());  // `now` may be from before the interruption.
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
  const uint64_t resends_before = CountResends();
  for (;;) {
    const auto passed = std::chrono::floor<seconds>(second_began_ - books_.start());
    SleepUntil(std::min(books_.start() + passed + seconds(1), books_.end()));
    const SteadyTime now = ReadSteadyClock();
    if (now >= books_.end()) break;
    books_.Collect(second_);
    mark();
    AddSecond(now);
  }
  mark();
  const uint64_t resends = CountResends() - resends_before;
  if (resends > 0) result_.set_resent(static_cast<double>(resends));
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

void Run::AddSecond(SteadyTime now) {
  if (now > second_began_) {
    const double end_s = ToSeconds(now - books_.start());
    const double length_s = ToSeconds(now - second_began_);
    second_.methods.resize(result_.methods_size());
    for (int i = 0; i < result_.methods_size(); ++i) {
      *result_.mutable_methods(i)->add_series() = second_.methods[i].AsSecond(end_s, length_s);
    }
    Second& second = *result_.add_series() = second_.AsSecond(end_s, length_s);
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
  total_.WriteTo(result_);
  result_.set_window_s(std::max(ToSeconds(books_.end() - books_.start()), 0.0));
  result_.set_elapsed_s(std::max(result_.window_s(), ToSeconds(total_.last_ok - books_.start())));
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

void Run::WriteDownParts() {
  total_.methods.resize(result_.methods_size());
  for (int i = 0; i < result_.methods_size(); ++i) {
    Result& method = *result_.mutable_methods(i);
    total_.methods[i].WriteTo(method);
    method.set_window_s(result_.window_s());
    method.set_elapsed_s(result_.elapsed_s());
    if (result_.interrupted()) method.set_interrupted(true);
  }
  total_.stages.resize(result_.settings().stages_size());
  SteadyTime began = books_.start();
  for (const Tally& tally : total_.stages) {
    Result& stage = *result_.add_stages();
    tally.WriteTo(stage);
    const SteadyTime ended = std::max(began, books_.EndOfStage(began));
    stage.set_window_s(ToSeconds(ended - began));
    stage.set_elapsed_s(ToSeconds(std::max(ended, tally.last_ok) - began));
    const bool had_its_time = ended + milliseconds(result_.settings().timeout_ms()) < books_.end();
    if (result_.interrupted() && !had_its_time) stage.set_interrupted(true);
    began = ended;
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
