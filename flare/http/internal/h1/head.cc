// ParseHttpHead: the start line and the fields (RFC 9112, sections 2 to 5). It takes nothing that
// two readers could read differently: no bare LF, no space before a colon, no folded line.
#include <cstdint>
#include <string_view>

#include "flare/base/internal/text.h"
#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

constexpr std::string_view kLineEnd = "\r\n";

// Each step returns false at a fault, which it names, and where the bytes run out.
class HeadParser {
 public:
  HeadParser(std::string_view bytes, HttpHead& head, HttpFieldVisitor& visitor)
      : rest_(bytes), head_(head), visitor_(visitor) {}

  bool Parse(HttpMessageKind kind) {
    if (!(kind == HttpMessageKind::kRequest ? RequestLine() : StatusLine())) return false;
    const char* const first_field = rest_.data();
    while (!rest_.starts_with('\r')) {
      if (!Field()) return false;
    }
    head_.field_lines = {first_field, rest_.data()};
    head_.keep_alive = !closes_ && (keeps_alive_ || head_.version == HttpVersion::V_1_1);
    return Expect(kLineEnd, kBadName);
  }

  size_t bytes_left() const { return rest_.size(); }
  const char* fault() const { return fault_; }

 private:
  static constexpr char kBadVersion[] = "the start line lacks \"HTTP/1.1\" and CRLF";
  static constexpr char kBadName[] = "a header field has a malformed name";
  static constexpr char kBadFraming[] =
      "Content-Length or Transfer-Encoding is malformed, repeated, or contradicts the other";

  bool RequestLine() {
    return EndWord(head_.method = TakeToken(), " ", "the method is malformed") &&
           EndWord(head_.target = TakeText('!'), " ", "the target is malformed") && Version() &&
           Expect(kLineEnd, kBadVersion);
  }

  bool StatusLine() {
    constexpr size_t kDigits = 3;
    if (!Version() || !Expect(" ", kBadVersion)) return false;
    const std::string_view code = TakeToken();
    if (rest_.empty()) return false;
    const auto status = code.size() == kDigits ? ParseDecimal<uint16_t>(code) : std::nullopt;
    if (!status) return Fail("the status is not three digits");
    head_.status = *status;
    TakeValue();
    return Expect(kLineEnd, "the status line has a control character, or does not end in CRLF");
  }

  bool Version() {
    if (!Expect("HTTP/1.", kBadVersion)) return false;
    const bool old = rest_.starts_with('0');
    head_.version = old ? HttpVersion::V_1_0 : HttpVersion::V_1_1;
    return Expect(old ? "0" : "1", kBadVersion);
  }

  bool Field() {
    if (rest_.starts_with(' ') || rest_.starts_with('\t')) {
      return Fail("a header field continues on a second line");
    }
    const std::string_view name = TakeToken();
    if (!EndWord(name, ":", kBadName)) return false;
    const std::string_view value = TrimBlanks(TakeValue());
    if (!Expect(kLineEnd,
                "a header field has a malformed value, or its line does not end in CRLF")) {
      return false;
    }
    if (!NoteFraming(name, value)) return Fail(kBadFraming);
    visitor_.OnField(name, value);
    return true;
  }

  bool NoteFraming(std::string_view name, std::string_view value) {
    if (EqualsIgnoringCase(name, "Content-Length")) return !chunked_ && NoteLength(value);
    if (EqualsIgnoringCase(name, "Transfer-Encoding")) {
      if (chunked_ || head_.content_length) return false;
      chunked_ = EqualsIgnoringCase(TrimBlanks(value.substr(value.rfind(',') + 1)), "chunked");
    } else if (EqualsIgnoringCase(name, "Connection") ||
               EqualsIgnoringCase(name, "Proxy-Connection")) {
      closes_ |= ListHas(value, "close");
      keeps_alive_ |= ListHas(value, "keep-alive");
    }
    return true;
  }

  // A proxy may have repeated it (RFC 9110, section 8.6).
  bool NoteLength(std::string_view list) {
    if (list.ends_with(',')) return false;
    do {
      const auto length = ParseDecimal<uint64_t>(TrimBlanks(TakeUntil(&list, ',')));
      if (!length || head_.content_length.value_or(*length) != *length) return false;
      head_.content_length = length;
    } while (!list.empty());
    return true;
  }

  std::string_view Take(size_t size) {
    const std::string_view front(rest_.data(), size);
    rest_.remove_prefix(size);
    return front;
  }

  std::string_view TakeToken() {
    size_t size = 0;
    while (size != rest_.size() && IsTokenChar(rest_[size])) ++size;
    return Take(size);
  }

  std::string_view TakeText(uint8_t least) { return Take(CountNoneBelow(least, rest_)); }

  std::string_view TakeValue() {
    const char* const start = rest_.data();
    for (TakeText(' '); rest_.starts_with('\t'); TakeText(' ')) rest_.remove_prefix(1);
    return {start, rest_.data()};
  }

  bool EndWord(std::string_view word, std::string_view ending, const char* fault) {
    return word.empty() && !rest_.empty() ? Fail(fault) : Expect(ending, fault);
  }

  bool Expect(std::string_view text, const char* fault) {
    if (!rest_.starts_with(text)) [[unlikely]]
      return !text.starts_with(rest_) && Fail(fault);
    rest_.remove_prefix(text.size());
    return true;
  }

  bool Fail(const char* fault) {
    fault_ = fault;
    return false;
  }

  std::string_view rest_;
  HttpHead& head_;
  HttpFieldVisitor& visitor_;
  const char* fault_ = "";
  bool chunked_ = false;
  bool closes_ = false;
  bool keeps_alive_ = false;
};

}  // namespace

// Flattened, so that each comparison is with a constant.
[[gnu::flatten]] HttpHeadResult ParseHttpHead(HttpMessageKind kind, std::string_view bytes,
                                              HttpHead* head, HttpFieldVisitor* visitor) {
  HeadParser parser(bytes, *head, *visitor);
  if (!parser.Parse(kind)) return {0, parser.fault()};
  return {bytes.size() - parser.bytes_left(), {}};
}

}  // namespace flare::internal
