#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/init.h"
#include "tests/fiber/fixture.h"
#include "tests/guest/guest.h"
#include "tests/support/child_process.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

const std::string kSettings = "/sys/kernel/mm/transparent_hugepage/";
// jemalloc has four arenas for each CPU, and nothing else here depends on their number.
const std::string kArenasOf76Cpus = "MALLOC_CONF=narenas:304";

double Megabytes(const std::string& process, const std::string& label) {
  return static_cast<double>(ReadNumber("/proc/" + process + "/smaps_rollup", label)) * 1024 / 1e6;
}

// In time, the kernel makes a huge page of any range in which one page is used. This hurries it.
void AwaitKhugepaged() {
  const auto scans = [] { return ReadNumber(kSettings + "khugepaged/full_scans"); };
  const int64_t before = scans();
  WriteSetting(kSettings + "khugepaged/scan_sleep_millisecs", "0");
  EXPECT_TRUE(Eventually([&] { return scans() >= before + 2; }));
  WriteSetting(kSettings + "khugepaged/scan_sleep_millisecs", "10000");
}

// Each call blocks for a moment, so that many workers get one.
void MakeCalls(const std::string& address, int at_once) {
  const Runtime runtime(Patient({.concurrency_hint = 1}));
  example::protobuf_echo::EchoService_SyncStub stub("flare://" + address);
  const auto call = [&] {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    return stub.Echo({}, &controller).has_value();
  };
  ASSERT_TRUE(Eventually(call));
  fiber::OnFibers(at_once, [&](int) { EXPECT_TRUE(call()); });
}

// `command` is as for env(1).
double MegabytesAfterCalls(std::vector<std::string> command, int workers) {
  const std::string name = fmt::format("{}, {} workers", fmt::join(command, " "), workers);
  const uint16_t port = UnusedPort();
  command.insert(command.begin(), "env");
  command.insert(command.end(),
                 {"--ip=" + OwnLoopbackIp(), fmt::format("--port={}", port),
                  fmt::format("--flare_concurrency_hint={}", workers), "--stall_every=1",
                  "--stall_us=100000", "--minloglevel=2", "--flare_stall_report_threshold_ms=0"});
  const ChildProcess server(command);
  MakeCalls(fmt::format("{}:{}", OwnLoopbackIp(), port), workers);
  AwaitKhugepaged();
  const std::string pid = std::to_string(server.pid());
  const double resident = Megabytes(pid, "Rss:");
  fmt::print("{}: {:.1f} MB resident, {:.1f} MB of it in huge pages, with {} threads\n", name,
             resident, Megabytes(pid, "AnonHugePages:"),
             ReadNumber("/proc/" + pid + "/status", "Threads:"));
  return resident;
}

// Of 100 MB that the calling thread allocates in small pieces.
double MegabytesInHugePages() {
  const double before = Megabytes("self", "AnonHugePages:");
  const std::vector<std::string> heap(25'000, std::string(4000, 'x'));
  return Megabytes("self", "AnonHugePages:") - before;
}

class HugePages : public testing::Test {
 protected:
  void SetUp() override { WriteSetting(kSettings + "enabled", "always"); }
};

TEST_F(HugePages, LeaveAServerOf8WorkersUnder25Mb) {
  EXPECT_LT(MegabytesAfterCalls({"server"}, 8), 25);
  EXPECT_LT(MegabytesAfterCalls({"server_on_glibc"}, 8), 25);
}

TEST_F(HugePages, LeaveAServerOf76WorkersUnder100Mb) {
  EXPECT_LT(MegabytesAfterCalls({kArenasOf76Cpus, "server"}, 76), 100);
  EXPECT_LT(MegabytesAfterCalls({"MALLOC_ARENA_MAX=608", "server_on_glibc"}, 76), 100);
}

TEST_F(HugePages, ControlWhereTheOperatorAsksForThem) {
  EXPECT_GT(MegabytesAfterCalls({"MALLOC_CONF=thp:always", "server"}, 8), 25);
}

TEST_F(HugePages, StillHoldALargeHeap) {
  const Runtime runtime(Patient());
  OnThreads(1, [] { EXPECT_GT(MegabytesInHugePages(), 75); });
  EXPECT_GT(MegabytesInHugePages(), 75);
}

}  // namespace
}  // namespace flare::test
