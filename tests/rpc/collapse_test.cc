// A list of servers that loses most of its entries.
#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <set>

#include "flare/rpc/naming/internal/collapse_guard.h"
#include "tests/rpc/fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::set<int>;

class Collapse : public testing::Test {
 protected:
  Collapse() {
    for (auto& server : servers_) addresses_.push_back(server.emplace().address());
  }

  void Start(internal::Duration period) {
    guard_.emplace("test://", period, [this](const std::vector<NameResolver::Server>& servers) {
      const std::lock_guard lock(mutex_);
      used_.clear();
      for (const auto& server : servers) {
        used_.insert(std::find(addresses_.begin(), addresses_.end(), server.address) -
                     addresses_.begin());
      }
      ever_used_.insert(used_.begin(), used_.end());
    });
  }

  void List(const Numbers& numbers) {
    std::vector<NameResolver::Server> servers;
    for (const int number : numbers) servers.push_back({addresses_[number]});
    guard_->Update(servers);
  }

  Numbers Used() {
    const std::lock_guard lock(mutex_);
    return used_;
  }
  Numbers TakeEverUsed() {
    const std::lock_guard lock(mutex_);
    return std::exchange(ever_used_, {});
  }
  bool EventuallyUses(const Numbers& numbers) {
    return Eventually([&] { return Used() == numbers; });
  }

  std::optional<Runtime> runtime_{WithWorkers(2)};
  std::array<std::optional<RawListener>, 4> servers_;
  std::vector<Endpoint> addresses_;
  std::mutex mutex_;
  Numbers used_;
  Numbers ever_used_;
  std::optional<internal::CollapseGuard> guard_;
};

TEST_F(Collapse, ServersThatDropOutOneByOneAllComeBack) {
  Start(1h);
  List({0, 1, 2});
  List({1, 2});
  EXPECT_EQ(Used(), (Numbers{1, 2}));
  List({2});
  EXPECT_TRUE(EventuallyUses({0, 1, 2}));
  List({});
  EXPECT_EQ(Used(), (Numbers{0, 1, 2}));
  List({0});
  EXPECT_EQ(Used(), (Numbers{0, 1, 2}));
  List({0, 1});
  EXPECT_EQ(Used(), (Numbers{0, 1}));
}

TEST_F(Collapse, AListThatKeepsHalfItsSizeIsBelievedAtOnce) {
  Start(1h);
  for (const Numbers& numbers : {Numbers{0, 1}, {2, 3}, {0, 1, 2, 3}, {0, 3}}) {
    List(numbers);
    EXPECT_EQ(Used(), numbers);
  }
}

TEST_F(Collapse, IsBelievedAfterThePeriodWithNoFurtherAnswer) {
  Start(300ms);
  List({0, 1, 2});
  List({2});
  EXPECT_TRUE(EventuallyUses({2}));
  List({});
  EXPECT_TRUE(EventuallyUses({}));
}

TEST_F(Collapse, AServerThatHasReallyGoneIsDroppedAndNotBroughtBack) {
  const DeadAddress dead[2];
  addresses_[0] = dead[0].address();
  addresses_[1] = dead[1].address();
  Start(1h);
  List({0, 1, 2, 3});
  TakeEverUsed();
  List({1, 2, 3});
  List({3});
  EXPECT_TRUE(EventuallyUses({2, 3}));
  EXPECT_EQ(TakeEverUsed(), (Numbers{1, 2, 3}));
}

TEST_F(Collapse, DoesNotHoldUpTheRuntimesEnd) {
  Start(1h);
  List({0, 1, 2});
  List({});
  runtime_.reset();
}

}  // namespace
}  // namespace flare::test
