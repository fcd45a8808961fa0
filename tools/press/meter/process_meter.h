#pragma once

#include <sys/types.h>

#include <ctime>
#include <optional>
#include <vector>

#include "flare/base/chrono.h"
#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// Reads the CPU time and the memory of processes on this host.
class ProcessMeter {
 public:
  struct Reading {
    SteadyTime time;
    std::vector<double> cpu_s;  // For each process.
    double memory_bytes = 0;    // Resident, of all.
  };

  // Watches nothing, and has no readings.
  ProcessMeter() = default;

  // A process may use the CPUs of its affinity mask, capped by its cgroup's quota and `max_cpus`.
  static Expected<ProcessMeter> Watch(const std::vector<pid_t>& pids, double max_cpus = 1e9);

  bool empty() const { return processes_.empty(); }

  // Nothing, once one of the processes has ended.
  std::optional<Reading> Read() const;

  // The CPU share is that of the busiest process, or if it is higher, that of all of them in all of
  // their CPUs: a mean would hide a process that has run out, and a maximum those that compete.
  Usage Between(const Reading& from, const Reading& to) const;

 private:
  struct Process {
    pid_t pid;
    clockid_t clock;
    double cpus;
  };

  std::vector<Process> processes_;
  double all_cpus_ = 0;
};

// What a meter's processes used between marks. Both figures are absent if it cannot be read.
class UsageLog {
 public:
  explicit UsageLog(const ProcessMeter& meter) : meter_(meter) {}

  void Mark();

  // Between the last two marks, and between the first and the last.
  const std::optional<Usage>& latest() const { return latest_; }
  const std::optional<Usage>& total() const { return total_; }

 private:
  const ProcessMeter& meter_;
  ProcessMeter::Reading first_;
  ProcessMeter::Reading last_;
  double peak_bytes_ = 0;
  std::optional<Usage> latest_;
  std::optional<Usage> total_;
};

// This process and its machine. The runtime must be running.
Host DescribeHost();

}  // namespace flare::press
