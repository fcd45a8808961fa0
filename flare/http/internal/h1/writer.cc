#include "flare/http/internal/h1/writer.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "flare/base/internal/thread_local.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

bool IsFramingField(std::string_view name) {
  return EqualsIgnoringCase(name, "Content-Length") ||
         EqualsIgnoringCase(name, "Transfer-Encoding");
}

bool IsTargetChar(char c) { return c > ' ' && c < '\x7F' && c != '#'; }

// Leaves out those that are the writer's own. Returns whether one was a Date.
bool WriteFields(const HttpFields& fields, HttpHeadWriter& writer) {
  for (const auto& [name, value] : fields.list) writer.Field(name, value);
  if (!fields.others) return false;
  bool has_date = false;
  for (const auto& [name, value] : *fields.others) {
    if (IsFramingField(name) || EqualsIgnoringCase(name, "Connection")) continue;
    has_date = has_date || EqualsIgnoringCase(name, "Date");
    writer.Field(name, value);
  }
  return has_date;
}

[[gnu::always_inline]] inline void WriteAllButFraming(const HttpRequest& request,
                                                      std::string_view host,
                                                      HttpHeadWriter& writer) {
  const bool rooted = request.uri().starts_with('/') || request.uri() == "*";
  writer.RequestLine(request.method(), rooted ? "" : "/", request.uri());
  if (!request.headers().contains("Host")) writer.Field("Host", host);
  for (const auto& [name, value] : request.headers()) {
    if (!IsFramingField(name)) writer.Field(name, value);
  }
}

}  // namespace

FLARE_INTERNAL_OPAQUE HttpDate CurrentHttpDate() {
  thread_local time_t formatted_at = -1;
  thread_local HttpDate text;
  if (const time_t now = time(nullptr); now != formatted_at) {
    FormatHttpDate(now).copy(text.data(), text.size());
    formatted_at = now;
  }
  return text;
}

void HttpHeadWriter::RequestLine(HttpMethod method, std::string_view prefix,
                                 std::string_view target) {
  Put(ToStringView(method));
  Put(" ");
  Put(prefix);
  while (!target.empty()) {
    const size_t plain = std::ranges::find_if_not(target, IsTargetChar) - target.begin();
    Put(target.substr(0, plain));
    if (plain == target.size()) break;
    Put(fmt::format("%{:02X}", static_cast<unsigned char>(target[plain])));
    target.remove_prefix(plain + 1);
  }
  Put(" HTTP/1.1\r\n");
}

void HttpHeadWriter::StatusLine(HttpStatus status) {
  if (status == HttpStatus::OK) return Put("HTTP/1.1 200 OK\r\n");
  Put(fmt::format("HTTP/1.1 {} {}\r\n", static_cast<int>(status), ToStringView(status)));
}

void HttpHeadWriter::DateField() {
  const HttpDate date = CurrentHttpDate();
  Field("Date", {date.data(), date.size()});
}

bool AsksToClose(const HttpHeaders& headers) {
  return std::any_of(headers.begin(), headers.end(), [](const HttpHeaders::Field& field) {
    return EqualsIgnoringCase(field.name, "Connection") && ListHas(field.value, "close");
  });
}

std::string_view WriteRequestHead(const HttpRequest& request, std::string_view host,
                                  HttpHeadWriter& writer) {
  const HttpMethod method = request.method();
  WriteAllButFraming(request, host, writer);
  if (request.body_size() != 0 || method == HttpMethod::Post || method == HttpMethod::Put ||
      method == HttpMethod::Patch) {
    writer.Field("Content-Length", request.body_size());
  }
  return writer.End();
}

std::string_view WriteUploadHead(const HttpRequest& request, std::string_view host,
                                 std::optional<uint64_t> length, HttpHeadWriter& writer) {
  WriteAllButFraming(request, host, writer);
  length ? writer.Field("Content-Length", *length) : writer.Field("Transfer-Encoding", "chunked");
  return writer.End();
}

[[gnu::flatten]] std::string_view WriteResponseHead(const HttpResponseHead& head,
                                                    HttpPersistence persistence,
                                                    HttpHeadWriter& writer,
                                                    const HttpHeaders* hop) {
  writer.StatusLine(head.status);
  if (!WriteFields(head.fields, writer) && head.dated) writer.DateField();
  if (persistence != HttpPersistence::kImplied) {
    writer.Field("Connection", persistence == HttpPersistence::kKeepAlive ? "keep-alive" : "close");
  } else if (hop) {
    for (const auto& [name, value] : *hop) writer.Field(name, value);
  }
  if (!head.body_bytes) {
    if (persistence != HttpPersistence::kCloseEndsBody)
      writer.Field("Transfer-Encoding", "chunked");
  } else if (HasContent(head.status)) {
    writer.Field("Content-Length", *head.body_bytes);
  }
  return writer.End();
}

void WriteChunk(size_t bytes, const HttpFields* trailers, HttpHeadWriter& front,
                NoncontiguousBuffer* back) {
  if (bytes != 0) {
    front.ChunkSize(bytes);
    back->Append("\r\n");
  }
  if (!trailers) return;
  HttpHeadWriter end;
  end.ChunkSize(0);
  WriteFields(*trailers, end);
  back->Append(end.End());
}

std::string FormatHttpDate(time_t time) {
  return fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(time));
}

}  // namespace flare::internal
