#include "flare/http/server_sent_event.h"

#include <algorithm>

#include "flare/http/internal/syntax.h"

namespace flare {
namespace {

void AppendField(std::string_view name, std::string_view value, std::string* out) {
  if (value.empty()) return;
  out->append(name).append(": ");
  for (const char c : value) out->push_back(internal::IsValueChar(c) ? c : ' ');
  out->push_back('\n');
}

}  // namespace

std::string ServerSentEvent::Serialize() const {
  std::string out;
  AppendField("event", type, &out);
  AppendField("id", id, &out);
  if (retry) AppendField("retry", std::to_string(std::max(*retry, retry->zero()).count()), &out);
  // To a client, each of CRLF, CR and LF ends a line.
  for (std::string_view rest = data;;) {
    const size_t end = rest.find_first_of("\r\n");
    out.append("data: ").append(rest.substr(0, end)).push_back('\n');
    if (end == std::string_view::npos) break;
    rest.remove_prefix(end + (rest.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  out.push_back('\n');
  return out;
}

}  // namespace flare
