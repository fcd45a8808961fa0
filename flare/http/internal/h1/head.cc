// ParseHttpHead. This is the only file that includes Beast, which is slow to compile.
#include <boost/beast/http/basic_parser.hpp>
#include <cstdint>
#include <limits>

#include "flare/http/internal/h1/parser.h"

namespace flare::internal {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
using beast::error_code;

std::string_view View(beast::string_view text) { return {text.data(), text.size()}; }

template <bool kIsRequest>
class HeadParser final : public http::basic_parser<kIsRequest> {
 public:
  HeadParser(std::string_view bytes, HttpHead* head, HttpFieldVisitor* visitor)
      : bytes_(bytes), head_(head), visitor_(visitor) {
    this->skip(true);                                          // The body is our caller's job,
    this->header_limit(std::numeric_limits<uint32_t>::max());  // and so are the limits.
  }

  HttpHeadResult Parse() {
    error_code error;
    const size_t size = this->put(boost::asio::const_buffer(bytes_.data(), bytes_.size()), error);
    if (folded_) return {0, "a header field continues on a second line"};
    if (error) return {0, error == http::error::need_more ? "" : Explain(error)};
    if (!this->is_header_done()) return {};
    if (first_field_) head_->field_lines = {first_field_, bytes_.data() + size - 2};
    if (const auto length = this->content_length()) head_->content_length = *length;
    head_->keep_alive = this->keep_alive();
    return {size, {}};
  }

 private:
  static std::string Explain(const error_code& error) {
    if (error == http::error::bad_version) return "the start line lacks \"HTTP/1.1\" and CRLF";
    if (error == http::error::bad_field) return "a header field has a malformed name";
    if (error == http::error::bad_value) {
      return "a header field has a malformed value, or its line does not end in CRLF";
    }
    if (error == http::error::bad_content_length || error == http::error::bad_transfer_encoding) {
      return "Content-Length or Transfer-Encoding is malformed, repeated, or contradicts the other";
    }
    return error.message();
  }

  void SetVersion(int version) {
    head_->version = version == 10 ? HttpVersion::V_1_0 : HttpVersion::V_1_1;
  }

  void on_request_impl(http::verb, beast::string_view method, beast::string_view target,
                       int version, error_code&) override {
    head_->method = View(method);
    head_->target = View(target);
    SetVersion(version);
  }

  void on_response_impl(int status, beast::string_view, int version, error_code&) override {
    head_->status = status;
    SetVersion(version);
  }

  void on_field_impl(http::field, beast::string_view name, beast::string_view value,
                     error_code&) override {
    if (!first_field_) first_field_ = name.data();
    // Beast joins folded lines, which RFC 9112 lets us refuse. The value of such a field is the
    // only one that does not follow its name on the same line.
    const char* after_colon = name.data() + name.size() + 1;
    while (*after_colon == ' ' || *after_colon == '\t') ++after_colon;
    if (value.data() != after_colon) {
      folded_ = true;
    } else {
      visitor_->OnField(View(name), View(value));
    }
  }

  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  size_t on_body_impl(beast::string_view, error_code&) override { return 0; }
  void on_chunk_header_impl(uint64_t, beast::string_view, error_code&) override {}
  size_t on_chunk_body_impl(uint64_t, beast::string_view, error_code&) override { return 0; }
  void on_finish_impl(error_code&) override {}

  const std::string_view bytes_;
  HttpHead* const head_;
  HttpFieldVisitor* const visitor_;
  const char* first_field_ = nullptr;
  bool folded_ = false;
};

}  // namespace

// Flattened because Beast is many small functions, and this is on the path of every call.
__attribute__((flatten)) HttpHeadResult ParseHttpHead(HttpMessageKind kind, std::string_view bytes,
                                                      HttpHead* head, HttpFieldVisitor* visitor) {
  return kind == HttpMessageKind::kRequest ? HeadParser<true>(bytes, head, visitor).Parse()
                                           : HeadParser<false>(bytes, head, visitor).Parse();
}

}  // namespace flare::internal
