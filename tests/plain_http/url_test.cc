// URLs and redirects, as text. Nothing here connects.
#include "flare/http/internal/url.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <utility>

#include "flare/http/internal/redirect.h"

namespace flare::internal {
namespace {

std::string TextOf(const Expected<Url>& url) {
  return url ? url->Origin() + url->target : "refused: " + url.error().message();
}

TEST(Url, HasItsSchemesPortUnlessItNamesOne) {
  EXPECT_EQ(Url::Parse("http://a.test")->port, 80);
  EXPECT_EQ(Url::Parse("https://a.test:/")->port, 443);
  EXPECT_EQ(Url::Parse("https://[::1]")->port, 443);
  EXPECT_EQ(Url::Parse("https://[::1]:80")->port, 80);
  EXPECT_EQ(Url::Parse("https://a.test:443")->Authority(), "a.test");
  EXPECT_EQ(Url::Parse("http://a.test:443")->Authority(), "a.test:443");
}

TEST(Url, IsBroughtIntoOneSpelling) {
  EXPECT_EQ(TextOf(Url::Parse("HTTP://A.Test:080?Q=/../#part")), "http://a.test/?Q=/../");
  EXPECT_EQ(TextOf(Url::Parse("http://a.test/A//b/../%2e/c@d")), "http://a.test/A//%2e/c@d");
}

TEST(Url, IsRefusedWithTheCauseAndWithoutItsSecrets) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"", "begin"},
      {"a.test/secret", "begin"},
      {"file:///secret", "begin"},
      {"http:/a.test", "begin"},
      {"http://", "host"},
      {"http://me:secret@a.test", "password"},
      {"http://a.test\\@b.test", "password"},
      {"http://a.test\\.b.test", "host"},
      {"http://a.test,b.test", "host"},
      {"http://a.test\r\nX: y", "host"},
      {"http://b\xC3\xBC.test", "host"},
      {"http://2130706433", "host"},
      {"http://1.2.3", "host"},
      {"http://[::1", "host"},
      {"http://[::1]x:1", "host"},
      {"http://Unix:80", "host"},
      {"http://a.test:0", "port"},
      {"http://a.test:65536", "port"},
      {"http://a.test:1:2", "port"}};
  for (const auto& [text, cause] : cases) {
    const std::string result = TextOf(Url::Parse(text));
    EXPECT_TRUE(result.starts_with("refused") && result.find(cause) != std::string::npos)
        << text << ": " << result;
    EXPECT_EQ(result.find("secret"), std::string::npos) << result;
  }
}

TEST(Url, ResolvesEveryKindOfReference) {
  const Url base = *Url::Parse("https://a.test:1/one/two/page?q=/x");
  const std::pair<std::string_view, std::string_view> on_this_origin[] = {
      {"", "/one/two/page?q=/x"}, {"#part", "/one/two/page?q=/x"},
      {"?r", "/one/two/page?r"},  {"next", "/one/two/next"},
      {"./a:b", "/one/two/a:b"},  {"a?b:c#d", "/one/two/a?b:c"},
      {".", "/one/two/"},         {"..", "/one/"},
      {"../x/", "/one/x/"},       {"../../../../x", "/x"},
      {"/./x/..", "/"},           {"...", "/one/two/..."},
      {"/..//b.test", "//b.test"}};
  for (const auto& [reference, target] : on_this_origin) {
    EXPECT_EQ(TextOf(base.Resolve(reference)), "https://a.test:1" + std::string(target));
  }
  EXPECT_EQ(TextOf(base.Resolve("//b.test")), "https://b.test/");
  EXPECT_EQ(TextOf(base.Resolve("http://b.test/x/../y")), "http://b.test/y");
  EXPECT_FALSE(base.Resolve("mailto:x"));
}

// Whether a request to https://a.test still has its Authorization.
Expected<bool> KeepsCredentials(std::string_view location) {
  Url url = *Url::Parse("https://a.test/");
  HttpRequest request;
  request.headers().Set("Authorization", "secret");
  HttpResponse redirect;
  redirect.set_status(HttpStatus::Found);
  redirect.headers().Set("Location", location);
  if (Status fault = FollowRedirect(redirect, &url, &request); !fault.ok()) return fault;
  return request.headers().contains("Authorization");
}

TEST(Redirect, KeepsCredentialsForTheSameSchemeHostAndPortAlone) {
  EXPECT_TRUE(*KeepsCredentials("HTTPS://A.test:443/x"));
  EXPECT_FALSE(*KeepsCredentials("https://a.test:444/"));
  EXPECT_FALSE(*KeepsCredentials("https://www.a.test/"));
  EXPECT_EQ(KeepsCredentials("http://a.test/").error().message(),
            "it leads from https:// to http://");
}

}  // namespace
}  // namespace flare::internal
