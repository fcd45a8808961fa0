#include "flare/fiber/internal/diagnosis/function_name.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace flare::internal {
namespace {

constexpr size_t kMaxNameBytes = 160;
constexpr std::string_view kOperator = "operator";

void EraseAll(std::string& text, std::string_view part) {
  for (size_t at; (at = text.find(part)) != std::string::npos;) text.erase(at, part.size());
}

// Of the "()" in "operator()" and the like, where brackets enclose nothing.
size_t LengthOfOperatorSign(std::string_view text) {
  if (text.starts_with("()") || text.starts_with("[]")) return 2;
  return std::min(text.find_first_not_of("<>=-"), text.size());
}

std::string WithoutBrackets(std::string_view text) {
  std::string kept;
  int round = 0;  // Also counts square ones. Within these, '<' and '>' may be operators.
  int angle = 0;
  while (!text.empty()) {
    const bool outside = round == 0 && angle == 0;
    size_t length = 1;
    if (text.starts_with(kOperator)) {
      length = kOperator.size() + LengthOfOperatorSign(text.substr(kOperator.size()));
    } else {
      round += (text[0] == '(' || text[0] == '[') - (text[0] == ')' || text[0] == ']');
      if (round == 0) angle += (text[0] == '<') - (text[0] == '>');
    }
    if (outside && round == 0 && angle == 0) kept += text.substr(0, length);
    text.remove_prefix(length);
  }
  return kept;
}

}  // namespace

std::string FunctionNameOf(const char* symbol) {
  std::string name(symbol, strcspn(symbol, "@"));  // Without its version.
  if (name.starts_with("_Z")) {
    const std::unique_ptr<char, void (*)(void*)> demangled(
        abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), free);
    if (demangled) name = demangled.get();
  }
  EraseAll(name, "(anonymous namespace)::");
  name = WithoutBrackets(name);
  for (const std::string_view qualifier : {" const", " &&", " &"}) EraseAll(name, qualifier);
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.rfind(' ', name.find(kOperator)) + 1);  // The return type.
  if (name.size() > kMaxNameBytes) name.replace(kMaxNameBytes, std::string::npos, "...");
  return name;
}

bool IsLibraryFunction(std::string_view name, std::string_view file) {
  static constexpr std::string_view kNamespaces[] = {
      "flare::", "std::", "__gnu_cxx::", "google::", "fmt::", "absl::", "boost::"};
  // An inlined function may have no namespace on record.
  static constexpr std::string_view kPaths[] = {
      "/usr/include/", "/usr/local/include/", "/usr/lib/",    "/include/c++/",  ".pb.",
      "flare/base/",   "flare/fiber/",        "flare/io/",    "flare/http/",    "flare/rpc/",
      "flare/admin/",  "flare/init",          "flare/redis/", "flare/postgres/"};
  return std::ranges::any_of(kNamespaces, [&](auto prefix) { return name.starts_with(prefix); }) ||
         std::ranges::any_of(kPaths, [&](auto part) { return file.find(part) != file.npos; });
}

}  // namespace flare::internal
