#include "tools/press/input/nesting.h"

#include <algorithm>

namespace flare::press {
namespace {

Status TooDeep() { return Refusal("it nests deeper than the limit of {} levels", kMaxNesting); }

// The index of the quote that closes the one at `open`, or else of the end of the line or text.
size_t ClosingQuote(std::string_view text, size_t open) {
  size_t at = open + 1;
  while (at < text.size() && text[at] != text[open] && text[at] != '\n') {
    at += text[at] == '\\' ? 2 : 1;
  }
  return std::min(at, text.size());
}

bool IsQuote(char c) { return c == '"' || c == '\''; }

}  // namespace

Expected<size_t> MeasureJsonValue(std::string_view text) {
  if (text.substr(0, 1).find_first_of("{[\"'") != 0) {
    return std::min(text.find_first_of(" \t\r\n,]{[", 1), text.size());
  }
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (IsQuote(text[at])) {
      at = ClosingQuote(text, at);
      if (at == text.size() || text[at] == '\n') break;
    } else if (text[at] == '{' || text[at] == '[') {
      if (++depth > kMaxNesting) return TooDeep();
    } else if (text[at] == '}' || text[at] == ']') {
      --depth;
    }
    if (depth == 0) return at + 1;
  }
  return Refusal("the JSON {} that starts here does not end", text[0] == '{' ? "object" : "value");
}

Status CheckProtoNesting(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) == "//") {
      at = std::min(text.find('\n', at), text.size());
    } else if (text.substr(at, 2) == "/*") {
      at = std::min(text.find("*/", at + 2), text.size()) + 1;
    } else if (IsQuote(text[at])) {
      at = ClosingQuote(text, at);
    } else if (text[at] == '{' || text[at] == '<') {  // An option's value may nest in either.
      if (++depth > kMaxNesting) return TooDeep();
    } else if ((text[at] == '}' || text[at] == '>') && depth > 0) {
      --depth;
    }
  }
  return {};
}

}  // namespace flare::press
