#include "tools/press/input/http_requests.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "tools/press/units.h"

namespace flare::press {
namespace {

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

// Takes a file line by line.
class Reader {
 public:
  explicit Reader(const HttpBase& base) : base_(base) {}

  Status Read(std::string_view line) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string_view content = Trim(line);
    if (content.starts_with("###")) return BeginSection(content);
    if (state_ == State::kBody) return AddToBody(line);
    if (content.empty()) {
      if (state_ == State::kHead) state_ = State::kAfterHead;
      return {};
    }
    if (content.starts_with('#') || content.starts_with("//")) return {};
    if (const auto request = ReadRequestLine(content)) return BeginRequest(*request);
    if (state_ == State::kHead) return AddHeader(content);
    if (state_ == State::kOutside) return Refusal("expected a request, such as GET /items");
    if (content.starts_with("< ")) return Refusal("a body cannot come from another file");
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

  Status BeginRequest(const RequestLine& line) {
    std::string target = base_.path + std::string(line.target);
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
    return {};
  }

  Status AddHeader(std::string_view line) {
    auto header = Header::Parse(line);
    if (!header) return Refusal("{}. A blank line comes before a body", header.error().message());
    request().headers.push_back(std::move(*header));
    return {};
  }

  // No placeholder spans lines.
  Status AddToBody(std::string_view line) {
    auto pattern = Pattern::Parse(line);
    if (!pattern) return pattern.error();
    Pattern& body = request().body;
    for (Pattern::Piece& piece : pattern->pieces) {
      piece.before.insert(0, std::exchange(body.end, {}));
      body.pieces.push_back(std::move(piece));
    }
    body.end.append(pattern->end).push_back('\n');
    return {};
  }

  void EndBody() {
    if (state_ != State::kBody) return;
    std::string& end = request().body.end;
    end.erase(end.find_last_not_of(" \t\n") + 1);
  }

  const HttpBase& base_;
  State state_ = State::kOutside;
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
    const Status status = reader.Read(internal::TakeUntil(&text, '\n'));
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
