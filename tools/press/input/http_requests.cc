#include "tools/press/input/http_requests.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "tools/press/input/file.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr std::string_view kPartsLineEnd = "\r\n";  // What a multipart body must have.

bool IsUrl(std::string_view text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

struct RequestLine {
  std::string_view method;
  std::string_view target;
};

// "GET /items HTTP/1.1", of which only the target must be there.
std::optional<RequestLine> ReadRequestLine(std::string_view line) {
  const auto is_target = [](std::string_view text) { return text.starts_with('/') || IsUrl(text); };
  line = Trim(line.substr(0, line.rfind(" HTTP/")));
  if (is_target(line)) return RequestLine{"GET", line};
  const std::string_view method = line.substr(0, line.find_first_of(" \t"));
  const std::string_view target = Trim(line.substr(method.size()));
  const bool is_word = std::ranges::all_of(method, [](unsigned char c) { return std::isalpha(c); });
  return is_word && is_target(target) ? std::optional(RequestLine{method, target}) : std::nullopt;
}

// Editors act on such lines. To send them as text would be to send another request.
Status RefuseDirective(std::string_view line) {
  const auto starts = [&](auto... marks) { return (line.starts_with(marks) || ...); };
  if (starts("< ", "<@")) return Refusal("a body cannot come from another file");
  if (starts("> ", ">>", "<> ") || (starts("@") && line.find('=') != line.npos)) {
    return Refusal("press has no variables or scripts, and saves no responses");
  }
  return {};
}

// Takes a file line by line.
class Reader {
 public:
  explicit Reader(const HttpBase& base) : base_(base) {}

  Status Read(std::string_view line) {
    const std::string_view content = Trim(line);
    const bool after_blank = std::exchange(was_blank_, content.empty());
    if (content.starts_with("###")) return BeginSection(content);
    if (content.empty() || content.starts_with('#') || content.starts_with("//")) {
      if (state_ == State::kBody) held_.append(line).append(line_end_);
      if (state_ == State::kHead && content.empty()) state_ = after_head_;
      return {};
    }
    if (state_ != State::kBody || after_blank) {
      if (Status status = RefuseDirective(line); !status.ok()) return status;
    }
    const std::optional<RequestLine> request = ReadRequestLine(content);
    if (state_ == State::kBody) {
      const bool is_next = after_blank && request && line.starts_with(request->method) &&
                           HttpMethodFromString(request->method) && line_end_ != kPartsLineEnd;
      return is_next ? Refusal("a line of ### must end the body before this request")
                     : AddToBody(line);
    }
    if (request) return BeginRequest(*request, content.starts_with(request->method));
    if (state_ == State::kHead) return AddHeader(content);
    if (state_ == State::kOutside) return Refusal("expected a request, such as GET /items");
    state_ = State::kBody;
    return AddToBody(line);
  }

  std::vector<HttpEntry> Finish() {
    EndBody();
    return std::move(entries_);
  }

 private:
  enum class State : uint8_t { kOutside, kHead, kAfterHead, kBody };

  HttpPattern& request() { return entries_.back().requests.back(); }

  Status BeginSection(std::string_view line) {
    EndBody();
    state_ = State::kOutside;
    const std::string_view title = Trim(line, [](char c) { return c == '#' || c == ' '; });
    const size_t colon = title.rfind(':');
    const std::string_view last = colon == title.npos ? "" : Trim(title.substr(colon + 1));
    const bool weighs = ParseSignedNumber(last).has_value();
    const double weight = weighs ? ParseWeight(last).value_or(0) : 1;
    if (weight == 0) return Refusal("the weight in \"{}\" must be a number above 0", title);
    section_ = {std::string(weighs ? Trim(title.substr(0, colon)) : title), weight, {}};
    titled_ = !title.empty();
    section_has_entry_ = false;
    return {};
  }

  Status BeginRequest(const RequestLine& line, bool names_method) {
    if (Status status = CheckRequestCount(++requests_); !status.ok()) return status;
    std::string target =
        base_.path + std::string(Trim(line.target.substr(0, line.target.find('#'))));
    if (IsUrl(line.target)) {
      const HttpBase url = SplitUrl(line.target);
      if (url.origin != base_.origin) {
        return Refusal("{} is not the --server_addr, {}", url.origin, base_.origin);
      }
      target = url.path;
    }
    auto pattern = HttpPattern::Parse(line.method, target);
    if (!pattern) return pattern.error();
    if (!titled_ || !std::exchange(section_has_entry_, true)) entries_.push_back(section_);
    if (entries_.back().name.empty()) entries_.back().name = pattern->name;
    entries_.back().requests.push_back(std::move(*pattern));
    state_ = State::kHead;
    after_head_ = names_method ? State::kAfterHead : State::kOutside;
    line_end_ = "\n";
    held_.clear();
    return {};
  }

  Status AddHeader(std::string_view line) {
    auto header = Header::Parse(line);
    if (!header) return Refusal("{}. A blank line comes before a body", header.error().message());
    if (Lowercase(header->name) == "content-type" &&
        Lowercase(line).find("multipart/") != line.npos) {
      line_end_ = kPartsLineEnd;
    }
    request().headers.push_back(std::move(*header));
    return {};
  }

  // No placeholder spans lines.
  Status AddToBody(std::string_view line) {
    auto pattern = Pattern::Parse(std::exchange(held_, {}).append(line));
    if (!pattern) return pattern.error();
    Pattern& body = request().body;
    for (Pattern::Piece& piece : pattern->pieces) {
      piece.before.insert(0, std::exchange(body.end, {}));
      body.pieces.push_back(std::move(piece));
    }
    body.end.append(pattern->end).append(line_end_);
    return body.CheckSize();
  }

  void EndBody() {
    if (state_ != State::kBody) return;
    std::string& end = request().body.end;
    end.erase(end.find_last_not_of(" \t\r\n") + 1);
  }

  const HttpBase& base_;
  State state_ = State::kOutside;
  State after_head_ = State::kOutside;  // A bare path has no body.
  bool was_blank_ = false;
  std::string_view line_end_;
  std::string held_;  // Blank lines and comments, which are part of a body only if it goes on.
  size_t requests_ = 0;
  HttpEntry section_;
  bool titled_ = false;  // If so, its requests are one entry. If not, each is its own.
  bool section_has_entry_ = false;
  std::vector<HttpEntry> entries_;
};

}  // namespace

Expected<HttpPattern> HttpPattern::Parse(std::string_view method, std::string_view target) {
  std::string upper(method);
  std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::optional<HttpMethod> known = HttpMethodFromString(upper);
  if (!known) {
    return Refusal(
        "HTTP has no method \"{}\"; {}", method,
        NearestNames(upper, {"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"}));
  }
  auto pattern = Pattern::Parse(target);
  if (!pattern) return pattern.error();
  const std::string name = fmt::format("{} {}", upper, target.substr(0, target.find('?')));
  return HttpPattern{ToPrintable(name), *known, std::move(*pattern), {}, {}};
}

bool HttpPattern::varies() const {
  return target.varies() || body.varies() ||
         std::ranges::any_of(headers, &Pattern::varies, &Header::value);
}

Expected<std::vector<HttpEntry>> ParseHttpRequests(std::string_view text, std::string_view source,
                                                   const HttpBase& base) {
  Reader reader(base);
  for (size_t line = 1; !text.empty(); ++line) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const Status status = reader.Read(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end, 2) == "\r\n" ? 2 : 1), text.size()));
    if (!status.ok()) return Refusal("{}:{}: {}", source, line, status.message());
  }
  std::vector<HttpEntry> entries = reader.Finish();
  if (entries.empty()) return Refusal("{} holds no request", source);
  return entries;
}

HttpBase SplitUrl(std::string_view url) {
  url = url.substr(0, url.find('#'));
  const size_t host = url.find("://") + 3;
  const size_t path = std::min(url.find_first_of("/?", host), url.size());
  HttpBase parts{std::string(url.substr(0, path)), std::string(url.substr(path))};
  if (parts.origin.find(':', host) == url.npos || parts.origin.ends_with(']')) {
    parts.origin += url.starts_with("https") ? ":443" : ":80";
  }
  if (!parts.path.starts_with('/')) parts.path.insert(parts.path.begin(), '/');
  return parts;
}

}  // namespace flare::press
