#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <chrono>

#include "flare/admin/internal/builtin_pages.h"
#include "flare/admin/internal/memory_use.h"
#include "flare/base/internal/metric_report.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

// Taken as the program is loaded. A reader tells a restart by it.
const std::chrono::duration<double> kStartTime =
    std::chrono::system_clock::now().time_since_epoch();

template <class Number>
double Real(Number number) {
  return static_cast<double>(number);
}

double Seconds(timeval time) { return Real(time.tv_sec) + Real(time.tv_usec) * 1e-6; }

// Of a folder in /proc, without "." and "..".
double CountEntries(const char* path) {
  DIR* folder = opendir(path);
  if (!folder) return 0;
  int entries = -2;
  while (readdir(folder)) ++entries;
  closedir(folder);
  return entries;
}

// Listing them takes a microsecond each. From Linux 6.2 on, the folder's size is their number.
double CountDescriptors() {
  struct stat folder {};
  stat("/proc/self/fd", &folder);
  return folder.st_size > 0 ? Real(folder.st_size) : CountEntries("/proc/self/fd") - 1;
}

// Each is a folder, and so adds a link to the two that any folder has.
double CountThreads() {
  struct stat folder {};
  stat("/proc/self/task", &folder);
  return folder.st_nlink > 2 ? Real(folder.st_nlink - 2) : CountEntries("/proc/self/task");
}

// Under the names that Prometheus's own client libraries use.
void ReportProcess(MetricReport& report) {
  report.Gauge("process_start_time_seconds", "When the process started, in Unix time.",
               kStartTime.count());
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  report.Counter("process_cpu_seconds_total", "User and system CPU time.",
                 Seconds(usage.ru_utime) + Seconds(usage.ru_stime));
  if (const auto memory = ReadMemoryUse()) {
    report.Gauge("process_virtual_memory_bytes", "Mapped address space.", memory->mapped_bytes);
    report.Gauge("process_resident_memory_bytes", "Resident memory.", memory->resident_bytes);
    report.Gauge("process_open_fds", "Open descriptors.", CountDescriptors());
    report.Gauge("process_threads", "Threads of the process.", CountThreads());
  }
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  report.Gauge("process_max_fds", "The limit on open descriptors.", Real(files.rlim_cur));
}

void ReportScheduler(MetricReport& report) {
  const Scheduler::Counters now = Scheduler::Get().ReadCounters();
  report.Gauge("flare_usable_cpus", "CPUs in the affinity mask, capped by the cgroup quota.",
               Scheduler::Get().usable_cpus());
  report.Gauge("flare_workers", "Worker threads, not counting spare ones.", now.workers);
  report.Gauge("flare_spare_workers", "Threads added for handlers that block or compute.",
               now.spare_workers);
  report.Counter("flare_worker_threads_started_total", "Worker threads that have been started.",
                 Real(now.threads_started));
  report.Counter("flare_fiber_runs_total", "Starts and resumptions of fibers.", Real(now.stints));
  report.Counter("flare_fiber_queue_wait_seconds_total", "Time that fibers waited for a worker.",
                 Real(now.queue_wait_ns) * 1e-9);
  report.Counter("flare_steals_total", "Times that a worker took another's work.",
                 Real(now.steals));
  report.Counter("flare_take_overs_total", "Times that a stuck worker's work went to others.",
                 Real(now.take_overs));
}

void ReportServer(ServerCore& server, MetricReport& report) {
  const ServerCore::ConnectionCounts connections = server.CountConnections();
  report.Gauge("flare_server_connections", "Open connections.", Real(connections.open));
  report.Counter("flare_server_connections_accepted_total", "Connections accepted.",
                 Real(connections.accepted));
  report.Gauge("flare_server_calls_in_flight", "Calls that wait or run.",
               Real(server.admission().calls().taken()));
  for (const auto& [name, usage] : server.admission().ReadUsage(server.AllMethods())) {
    const MetricLabels method{{"method", std::string(name)}};
    report.Gauge("flare_server_method_calls_in_flight", "Calls of a method that wait or run.",
                 Real(usage.in_flight), method);
    if (!usage.limit) continue;
    report.Gauge("flare_server_method_limit",
                 "The most calls that a method may have in flight now.", Real(*usage.limit),
                 method);
  }
}

}  // namespace

std::unique_ptr<HttpHandler> NewMetricsPage(ServerCore& host) {
  return NewHttpGetHandler([&host](const HttpRequest&, HttpResponse* response, HttpServerContext*) {
    MetricReport report = MetricReport::OfProcess();
    ReportProcess(report);
    ReportScheduler(report);
    for (ServerCore* server : host.subjects()) ReportServer(*server, report);
    response->headers().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    response->set_body(report.ToText());
  });
}

}  // namespace flare::internal
