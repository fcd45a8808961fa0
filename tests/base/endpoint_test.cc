#include "flare/base/endpoint.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <string>

#include "flare/base/internal/unique_fd.h"

namespace flare {
namespace {

using namespace std::string_view_literals;

static_assert(sizeof(Endpoint) <= 40);

Endpoint Parse(std::string_view text) { return EndpointFromString(text).value_or(Endpoint()); }

Endpoint LocalEndpointOf(int fd) {
  sockaddr_storage address{};
  socklen_t length = sizeof(address);
  EXPECT_EQ(getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length), 0);
  return {reinterpret_cast<sockaddr*>(&address), length};
}

TEST(Endpoint, PrintsWhatItRead) {
  for (const char* text : {"1.2.3.4:5", "0.0.0.0:0", "[::1]:65535", "[fe80::1%7]:80", "unix:/a/b",
                           "unix:relative", "unix:@abstract"}) {
    EXPECT_EQ(Parse(text).ToString(), text);
  }
}

TEST(Endpoint, RejectsMalformedText) {
  for (const std::string_view text :
       {""sv, "1.2.3.4"sv, "1.2.3.4:"sv, "1.2.3:4"sv, "1.2.3.4:65536"sv, "1.2.3.4:-1"sv,
        "1.2.3.4:5x"sv, "1.2.3.4\0x:5"sv, "::1:5"sv, "[::1]"sv, "[]:5"sv, "[1.2.3.4]:5"sv,
        "[::1%]:5"sv, "localhost:5"sv, "unix:"sv, "unix:@"sv, "unix:/a\0b"sv}) {
    EXPECT_FALSE(EndpointFromString(text)) << text;
  }
}

TEST(Endpoint, TakesUnixNamesUpToTheKernelsLimit) {
  for (const std::string prefix : {"unix:", "unix:@"}) {
    const std::string longest = prefix + std::string(107, 'x');
    EXPECT_EQ(Parse(longest).ToString(), longest);
    EXPECT_FALSE(EndpointFromString(longest + "x"));
  }
}

TEST(Endpoint, ComparesAddressAndPort) {
  EXPECT_EQ(EndpointFromIpv4("1.2.3.4", 5), Parse("1.2.3.4:5"));
  EXPECT_EQ(EndpointFromIpv6("0::1", 5), Parse("[::1]:5"));
  EXPECT_EQ(EndpointFromUnix("/a"), Parse("unix:/a"));
  EXPECT_NE(Parse("1.2.3.4:5"), Parse("1.2.3.4:6"));
  EXPECT_NE(Parse("1.2.3.4:5"), Parse("1.2.3.5:5"));
  EXPECT_NE(Parse("unix:a"), Parse("unix:@a"));
  EXPECT_NE(Parse("0.0.0.0:0"), Endpoint());
}

TEST(Endpoint, KnowsWhichAddressesAreLoopback) {
  for (const char* text : {"127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "unix:/a"}) {
    EXPECT_TRUE(Parse(text).IsLoopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "1.0.0.127:1", "[::]:1", "[::ffff:10.0.0.1]:1", ""}) {
    EXPECT_FALSE(Parse(text).IsLoopback()) << text;
  }
}

TEST(Endpoint, ReadsBackThePortThatTheKernelChose) {
  const internal::UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  const Endpoint any_port = EndpointFromIpv4("127.0.0.1", 0);
  ASSERT_EQ(bind(fd.get(), any_port.Get(), any_port.Length()), 0);
  const Endpoint bound = LocalEndpointOf(fd.get());
  EXPECT_NE(bound.Port(), 0);
  EXPECT_EQ(bound, EndpointFromIpv4("127.0.0.1", bound.Port()));
}

TEST(Endpoint, ReadsBackUnnamedAndAbstractUnixAddresses) {
  const internal::UniqueFd fd(socket(AF_UNIX, SOCK_STREAM, 0));
  EXPECT_EQ(LocalEndpointOf(fd.get()).ToString(), "unix:");
  const Endpoint name = EndpointFromUnix("@flare-endpoint-test-" + std::to_string(getpid()));
  ASSERT_EQ(bind(fd.get(), name.Get(), name.Length()), 0);
  EXPECT_EQ(LocalEndpointOf(fd.get()), name);
}

TEST(EndpointDeathTest, ABadLiteralIsNamed) {
  EXPECT_DEATH(EndpointFromIpv4("1.2.3", 4), "\"1.2.3\" is not an IPv4 address");
  EXPECT_DEATH(EndpointFromIpv6("1.2.3.4", 5), "not an IPv6 address");
  EXPECT_DEATH(EndpointFromUnix(""), "1 to 107 bytes");
}

}  // namespace
}  // namespace flare
