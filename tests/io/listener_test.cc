#include "flare/io/internal/listener.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "tests/fiber/fixture.h"

namespace flare::internal {
namespace {

using Listening = fiber::OnOneWorker;

rlim_t SizeOfDescriptorTable() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "FDSize:";) {
  }
  rlim_t size = 0;
  status >> size;
  return size;
}

TEST_F(Listening, LeavesTheKernelNoTableToGrowDuringAStorm) {
  const auto listener = Listener::Bind(EndpointFromString("127.0.0.1:0").value());
  ASSERT_TRUE(listener);
  ASSERT_TRUE((*listener)->Start([](StreamSocket, const Endpoint&) {}).ok());
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_GE(SizeOfDescriptorTable(), std::min<rlim_t>(limit.rlim_cur, 65536));
}

}  // namespace
}  // namespace flare::internal
