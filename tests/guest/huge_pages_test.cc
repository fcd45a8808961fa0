#include <fmt/core.h>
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

// `line` has the arguments of env(1).
double MegabytesAfterCalls(int workers, const std::string& line) {
  const uint16_t port = UnusedPort();
  const ChildProcess server(
      {"sh", "-c",
       fmt::format("exec env {} --ip={} --port={} --flare_concurrency_hint={} --minloglevel=2 "
                   "--flare_stall_report_threshold_ms=0",
                   line, OwnLoopbackIp(), port, workers)});
  MakeCalls(fmt::format("{}:{}", OwnLoopbackIp(), port), workers);
  AwaitKhugepaged();
  const std::string pid = std::to_string(server.pid());
  const double resident = Megabytes(pid, "Rss:");
  fmt::print("{}\n  {:.1f} MB resident, {:.1f} MB of it in huge pages, with {} threads\n", line,
             resident, Megabytes(pid, "AnonHugePages:"),
             ReadNumber("/proc/" + pid + "/status", "Threads:"));
  return resident;
}

// Fills `heap` with 100 MB in small pieces. It is the caller's, since freeing it would lower the
// next figure.
double MegabytesInHugePages(std::vector<std::string>& heap) {
  const double before = Megabytes("self", "AnonHugePages:");
  heap.assign(25'000, std::string(4000, 'x'));
  return Megabytes("self", "AnonHugePages:") - before;
}

class HugePages : public testing::Test {
 protected:
  void SetUp() override { WriteSetting(kSettings + "enabled", "always"); }
};

TEST_F(HugePages, LeaveAServerOf8WorkersUnder25Mb) {
  EXPECT_LT(MegabytesAfterCalls(8, "server"), 25);
  EXPECT_LT(MegabytesAfterCalls(8, "server_on_glibc"), 25);
}

// The allocators get as many arenas as on 76 CPUs. The calls block, which adds spare workers.
TEST_F(HugePages, LeaveAServerOf76WorkersUnder100Mb) {
  const std::string block = " --stall_every=1 --stall_us=100000";
  EXPECT_LT(MegabytesAfterCalls(76, "MALLOC_CONF=narenas:304 server" + block), 100);
  EXPECT_LT(MegabytesAfterCalls(76, "MALLOC_ARENA_MAX=608 server_on_glibc" + block), 100);
}

TEST_F(HugePages, ControlWhereTheOperatorAsksForThem) {
  EXPECT_GT(MegabytesAfterCalls(8, "MALLOC_CONF=thp:always server"), 25);
}

TEST_F(HugePages, StillHoldALargeHeap) {
  const Runtime runtime(Patient());
  std::vector<std::string> workers_heap, main_heap;
  Fiber([&] { EXPECT_GT(MegabytesInHugePages(workers_heap), 75); }).join();
  EXPECT_GT(MegabytesInHugePages(main_heap), 75);
}

}  // namespace
}  // namespace flare::test
