// Any split of a stream gives the same messages, whether it is read as requests or as responses,
// and no header that the parser accepts can break out of its line.

#include <fmt/core.h>

#include <string>

#include "flare/base/logging.h"
#include "flare/http/internal/h1/parser.h"
#include "flare/http/request.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::HttpMessageKind;
using internal::HttpParser;

constexpr size_t kMaxBodyBytes = 512;  // Small enough for an input to exceed.

std::string Describe(const HttpHeaders& headers) {
  constexpr std::string_view kBreaks("\r\n\0", 3);
  std::string text;
  for (const auto& [name, value] : headers) {
    const std::string line = fmt::format("{}: {}", name, value);
    FLARE_CHECK(!name.empty() && line.find_first_of(kBreaks) == std::string::npos);
    text += line + '\n';
  }
  return text;
}

std::string TakeMessage(HttpParser& parser) {
  const internal::HttpHead& head = parser.head();
  HttpRequest request;
  request.set_uri(std::string(head.target));
  std::string text =
      fmt::format("{} {} {} {} {} {}\n{}\n{}\n{}", head.method, request.path(),
                  request.TryGetQueryParameter("q").value_or(""), head.status,
                  static_cast<int>(head.version), head.keep_alive, Describe(parser.CopyHeaders()),
                  FlattenSlow(parser.body()), Describe(parser.trailers()));
  parser.Reset();
  return text;
}

// The messages, and then how the stream ended. Which of several faults is named may depend on the
// split, so that is left out.
std::vector<std::string> Read(HttpMessageKind kind, const Pieces& pieces) {
  std::vector<std::string> messages;
  HttpParser parser(kind, kMaxBodyBytes);
  NoncontiguousBuffer input;
  for (const NoncontiguousBuffer& piece : pieces) {
    input.Append(piece);
    while (parser.Parse(input) == HttpParser::Result::kMessage) {
      messages.push_back(TakeMessage(parser));
    }
  }
  const HttpParser::Result end = parser.Finish();
  if (end == HttpParser::Result::kMessage) messages.push_back(TakeMessage(parser));
  if (end == HttpParser::Result::kError) {
    FLARE_CHECK(!parser.error().empty());
    messages.emplace_back("refused");
  }
  return messages;
}

}  // namespace

void Fuzz(std::string_view input) {
  const Pieces pieces = Split(input);
  for (const auto kind : {HttpMessageKind::kRequest, HttpMessageKind::kResponse}) {
    FLARE_CHECK(Read(kind, Whole(input)) == Read(kind, pieces));
  }
}

}  // namespace flare::test
