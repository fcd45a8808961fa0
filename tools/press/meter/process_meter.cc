#include "tools/press/meter/process_meter.h"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

#include "flare/fiber/internal/placement/cpu_quota.h"
#include "flare/fiber/internal/sched/scheduler.h"

namespace flare::press {
namespace {

// Adds the CPUs that any thread may run on: a server may bind each of its threads elsewhere.
void AddAffinity(pid_t pid, cpu_set_t& cpus) {
  std::error_code error;
  std::filesystem::directory_iterator thread(fmt::format("/proc/{}/task", pid), error);
  for (; !error && thread != end(thread); thread.increment(error)) {
    cpu_set_t mask;
    if (sched_getaffinity(std::stoi(thread->path().filename()), sizeof mask, &mask) == 0) {
      CPU_OR(&cpus, &cpus, &mask);
    }
  }
}

}  // namespace

Expected<ProcessMeter> ProcessMeter::Watch(const std::vector<pid_t>& pids, double max_cpus) {
  ProcessMeter meter;
  cpu_set_t all{};
  double sum_of_cpus = 0;
  for (const pid_t pid : pids) {
    if (std::ranges::count(meter.processes_, pid, &Process::pid) > 0) continue;
    cpu_set_t own{};
    AddAffinity(pid, own);
    clockid_t clock{};
    if (CPU_COUNT(&own) == 0 || clock_getcpuclockid(pid, &clock) != 0) {
      return Refusal("there is no process {} on this host to watch", pid);
    }
    const double quota = internal::ReadCpuQuota(pid).value_or(max_cpus);
    const double cpus = std::min({1.0 * CPU_COUNT(&own), quota, max_cpus});
    meter.processes_.push_back({pid, clock, cpus});
    CPU_OR(&all, &all, &own);
    sum_of_cpus += cpus;
  }
  meter.all_cpus_ = std::min<double>(CPU_COUNT(&all), sum_of_cpus);
  return meter;
}

std::optional<ProcessMeter::Reading> ProcessMeter::Read() const {
  if (empty()) return std::nullopt;
  Reading reading;
  reading.time = ReadSteadyClock();
  for (const Process& process : processes_) {
    timespec cpu{};
    if (clock_gettime(process.clock, &cpu) != 0) return std::nullopt;
    double mapped_pages = 0;
    double resident_pages = 0;
    std::ifstream(fmt::format("/proc/{}/statm", process.pid)) >> mapped_pages >> resident_pages;
    if (mapped_pages == 0) return std::nullopt;  // It has exited, and waits for its parent.
    reading.cpu_s.push_back(static_cast<double>(cpu.tv_sec) +
                            static_cast<double>(cpu.tv_nsec) / 1e9);
    reading.memory_bytes += resident_pages * getpagesize();
  }
  return reading;
}

Usage ProcessMeter::Between(const Reading& from, const Reading& to) const {
  const double wall_s = std::max(std::chrono::duration<double>(to.time - from.time).count(), 1e-9);
  Usage usage;
  const auto consider = [&](double cpu_s, double cpus) {
    const double percent = 100 * cpu_s / wall_s / cpus;
    if (percent < usage.cpu_percent()) return;
    usage.set_cpu_percent(percent);
    usage.set_cpus(cpus);
  };
  for (size_t i = 0; i < processes_.size(); ++i) {
    consider(to.cpu_s[i] - from.cpu_s[i], processes_[i].cpus);
    usage.set_cpu_s(usage.cpu_s() + to.cpu_s[i] - from.cpu_s[i]);
  }
  consider(usage.cpu_s(), all_cpus_);
  usage.set_memory_bytes(std::max(from.memory_bytes, to.memory_bytes));
  return usage;
}

void UsageLog::Mark() {
  const auto reading = meter_.Read();
  latest_.reset();
  if (!reading) return total_.reset();
  if (first_.cpu_s.empty()) first_ = last_ = *reading;
  latest_ = meter_.Between(last_, *reading);
  peak_bytes_ = std::max(peak_bytes_, reading->memory_bytes);
  total_ = meter_.Between(first_, *reading);
  total_->set_memory_bytes(peak_bytes_);
  last_ = *reading;
}

Host DescribeHost() {
  Host host;
  if (utsname system{}; uname(&system) == 0) {
    host.set_name(ToPrintable(system.nodename));
    host.set_system(
        ToPrintable(fmt::format("{} {} {}", system.sysname, system.release, system.machine)));
  }
  host.set_pid(getpid());
  host.set_workers(internal::Scheduler::Get().ReadCounters().workers);
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; !host.has_cpu_model() && std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) {
      host.set_cpu_model(ToPrintable(Trim(line.substr(line.find(':') + 1))));
    }
  }
  return host;
}

}  // namespace flare::press
