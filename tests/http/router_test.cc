#include "flare/http/internal/router.h"

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "flare/http/internal/path_template.h"

namespace flare::internal {
namespace {

// Each route is the text that it was added with.
class Routes {
 public:
  Routes(std::initializer_list<std::string> templates = {}) {
    for (const std::string& text : templates) router.Add(*PathTemplate::Parse(text)) = text;
  }

  std::string Find(std::string_view path, std::string_view declined = "") const {
    const auto* route = router.Find(path, [&](const std::string& at) { return at != declined; });
    return route ? *route : "none";
  }

  HttpRouter<std::string> router;
};

using Values = std::map<std::string, std::string>;

Values ValuesOf(const std::string& text, std::string_view path) {
  EXPECT_EQ(Routes({text}).Find(path), text) << path;
  const PathTemplate parsed = *PathTemplate::Parse(text);
  Values values;
  for (const auto& variable : parsed.variables) {
    values[variable.name] = parsed.ValueOf(variable, path);
  }
  return values;
}

TEST(HttpRouter, PrefersTheExactPathAndThenTheLongestPrefix) {
  Routes routes;
  routes.router.Add(PathTemplate::Exactly("/a/b")) = "exact";
  routes.router.Add(PathTemplate::Prefix("/a")) = "a";
  routes.router.Add(PathTemplate::Prefix("/a/b")) = "ab";
  routes.router.Add(PathTemplate::Prefix("/a/a")) = "aa";
  routes.router.Add(PathTemplate::Prefix("/c/")) = "c";
  EXPECT_EQ(routes.Find("/a/b"), "exact");
  EXPECT_EQ(routes.Find("/a/b/c"), "ab");
  EXPECT_EQ(routes.Find("/a/bc"), "a");
  EXPECT_EQ(routes.Find("/a"), "a");
  EXPECT_EQ(routes.Find("/a//../x:y"), "a");
  EXPECT_EQ(routes.Find("/ab"), "none");
  EXPECT_EQ(routes.Find("/c"), "none");
  EXPECT_EQ(routes.Find("/c/"), "c");
  EXPECT_EQ(routes.Find("/c/d"), "c");
  routes.router.Add(PathTemplate::Prefix("/")) = "root";
  EXPECT_EQ(routes.Find("/ab"), "root");
  EXPECT_EQ(routes.Find("/"), "root");
  EXPECT_EQ(routes.Find("*"), "none");
}

TEST(HttpRouter, GivesNoCharacterOfAnExactPathAMeaning) {
  for (const std::string path :
       {"/", "/a/", "/a//b", "/*", "/a/**", "/a:b", "/a:", "/:", "/:b/c"}) {
    Routes routes;
    routes.router.Add(PathTemplate::Exactly(path)) = path;
    EXPECT_EQ(routes.Find(path), path);
    for (const char* other : {"/a", "/a/b", "/x:b"}) EXPECT_EQ(routes.Find(other), "none") << path;
  }
}

TEST(HttpRouter, PrefersALiteralToAWildcardFromTheLeft) {
  const Routes routes = {"/a/b/c", "/a/*/d", "/a/*/*", "/*/b/e/f", "/a/**", "/a/*/x/*"};
  EXPECT_EQ(routes.Find("/a/b/c"), "/a/b/c");
  EXPECT_EQ(routes.Find("/a/b/d"), "/a/*/d");
  EXPECT_EQ(routes.Find("/a/b/e"), "/a/*/*");
  EXPECT_EQ(routes.Find("/a/b/e/f"), "/a/**");
  EXPECT_EQ(routes.Find("/z/b/e/f"), "/*/b/e/f");
  EXPECT_EQ(routes.Find("/a"), "/a/**");
  EXPECT_EQ(routes.Find("/a/b/c", /*declined=*/"/a/b/c"), "/a/*/*");
}

TEST(HttpRouter, TakesAColonForAVerbOnlyWhereATemplateHasThatVerb) {
  const Routes routes = {"/a/*", "/a/*:undo", "/a/b:do", "/b/*", "/c/**:do"};
  EXPECT_EQ(routes.Find("/a/1:undo"), "/a/*:undo");
  EXPECT_EQ(routes.Find("/a/1:2:undo"), "/a/*:undo");
  EXPECT_EQ(routes.Find("/a/1%3Aundo"), "/a/*");
  EXPECT_EQ(routes.Find("/a/1:other"), "/a/*");
  EXPECT_EQ(routes.Find("/b/1:undo"), "/b/*");
  EXPECT_EQ(routes.Find("/c/1/2:do"), "/c/**:do");
  EXPECT_EQ(routes.Find("/c:do"), "/c/**:do");
  EXPECT_EQ(routes.Find("/a/1:undo", /*declined=*/"/a/*:undo"), "none");
  EXPECT_EQ(routes.Find("/a/b:do", /*declined=*/"/a/b:do"), "none");
}

TEST(HttpRouter, MatchesNoEmptyOrDotSegmentWithAWildcard) {
  const Routes routes = {"/one/*", "/all/**"};
  for (const char* path : {"/one/", "/one/.", "/one/..", "/one/%2e%2E", "/one/a/", "/all//a",
                           "/all/a/../b", "/all/a/.%2E", "/all/a//b"}) {
    EXPECT_EQ(routes.Find(path), "none") << path;
  }
  for (const char* path : {"/one/...", "/one/.a", "/one/%2E%2E%2E", "/all/", "/all/a/"}) {
    EXPECT_NE(routes.Find(path), "none") << path;
  }
}

TEST(HttpRouter, LooksOnlyAtTheRoutesThatMatch) {
  HttpRouter<int> router;
  for (int i = 0; i != 1000; ++i) {
    router.Add(*PathTemplate::Parse("/v1/{a}/r" + std::to_string(i) + "/{b}")) = i;
  }
  int asked = 0;
  EXPECT_EQ(*router.Find("/v1/x/r777/y", [&](int) { return ++asked != 0; }), 777);
  EXPECT_EQ(asked, 1);
}

TEST(PathTemplate, GivesEachVariableItsSegments) {
  EXPECT_EQ(ValuesOf("/v1/{a}/x/{b.c=*}", "/v1/1/x/2"), (Values{{"a", "1"}, {"b.c", "2"}}));
  EXPECT_EQ(ValuesOf("/*/{a=s/*/b/*}/{b}:do", "/0/s/1/b/2/3:do"),
            (Values{{"a", "s/1/b/2"}, {"b", "3"}}));
  EXPECT_EQ(ValuesOf("/{a=s/**}", "/s/1/2:x"), (Values{{"a", "s/1/2:x"}}));
  EXPECT_EQ(ValuesOf("/{a=s/**}", "/s"), (Values{{"a", "s"}}));
  EXPECT_EQ(ValuesOf("/{a}/{b=**}", "/s"), (Values{{"a", "s"}, {"b", ""}}));
  EXPECT_EQ(ValuesOf("/{a}/**", "/s/t"), (Values{{"a", "s"}}));
  EXPECT_EQ(ValuesOf("/{a=settings}/", "/settings/"), (Values{{"a", "settings"}}));
}

TEST(PathTemplate, DecodesASlashOnlyInAVariableOfOneSegment) {
  EXPECT_EQ(ValuesOf("/{a}", "/x%2Fy%20+%2541")["a"], "x/y +%41");
  EXPECT_EQ(ValuesOf("/{a=**}", "/x%2Fy%2f%20/%3F%2541%2")["a"], "x%2Fy%2f /?%41%2");
  EXPECT_EQ(ValuesOf("/{a=b/*}", "/b/x%2Fy%21")["a"], "b/x%2Fy!");
}

TEST(PathTemplate, SaysWhatIsWrongWithIt) {
  std::string deep;
  for (int i = 0; i != 65; ++i) deep += "/a";
  const std::pair<std::string, std::string> cases[] = {
      {"", "does not start with '/'"},
      {"v1/a", "does not start with '/'"},
      {"/a//b", "has \"/b\" where it needs a segment"},
      {"/a/**/b", "has a segment after \"**\""},
      {"/{a=**}/{b}", "has a segment after \"**\""},
      {"/{a", "ends where it needs '}'"},
      {"/{a={b}}", "has \"{b}}\" where it needs a segment"},
      {"/{a=/b}", "where it needs a segment"},
      {"/{}", "name is not like"},
      {"/{a..b}", "name is not like"},
      {"/{1a}", "name is not like"},
      {"/{a}/{a}", "has the variable a twice"},
      {"/{a}.json", "has \".json\" where it needs its end"},
      {"/a*", "has \"*\" where it needs its end"},
      {"/a b", "has \" b\" where it needs its end"},
      {"/a?b", "where it needs its end"},
      {"/a:", "ends where it needs a verb"},
      {"/a:b/c", "has \"/c\" where it needs its end"},
      {deep, "has over 64 segments"}};
  for (const auto& [text, fault] : cases) {
    const auto parsed = PathTemplate::Parse(text);
    ASSERT_FALSE(parsed) << text;
    EXPECT_NE(parsed.error().message().find(fault), std::string::npos) << parsed.error().message();
  }
}

}  // namespace
}  // namespace flare::internal
