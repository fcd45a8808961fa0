// Our client and our server, with a real nginx between them.
#include <gtest/gtest.h>

#include "tests/rpc/fixture.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

class BehindNginx : public ::testing::Test {
  Runtime runtime_{WithWorkers(2)};
};

TEST_F(BehindNginx, BothKindsOfPassCarryACall) {
  ProbeServer probe;
  probe.Start();
  const Nginx proxy({.servers = {probe.address}});
  EXPECT_TRUE(CallFirst(Probe_SyncStub(proxy.Uri("http+pb")), "a"));
  const Nginx grpc({.pass = Nginx::Pass::kGrpc, .servers = {probe.address}});
  EXPECT_TRUE(CallFirst(Probe_SyncStub(grpc.Uri("grpc")), "a"));
}

}  // namespace
}  // namespace flare::test
