#include "tools/press/meter/host.h"

#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "flare/fiber/internal/sched/scheduler.h"
#include "tools/press/text.h"

namespace flare::press {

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
