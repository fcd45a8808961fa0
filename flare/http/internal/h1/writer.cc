#include "flare/http/internal/h1/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "flare/base/internal/thread_local.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

bool IsFramingField(std::string_view name) {
  return EqualsIgnoringCase(name, "Content-Length") ||
         EqualsIgnoringCase(name, "Transfer-Encoding");
}

bool IsTargetChar(char c) { return c > ' ' && c < '\x7F' && c != '#'; }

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
  Put("HTTP/1.1 ");
  PutNumber(static_cast<uint64_t>(status));
  Put(" ");
  if (const std::string_view reason = ToStringView(status); !reason.empty()) Put(reason);
  Put("\r\n");
}

void HttpHeadWriter::DateField() {
  const HttpDate date = CurrentHttpDate();
  Field("Date", {date.data(), date.size()});
}

void HttpHeadWriter::PutNumber(uint64_t number) {
  const fmt::format_int digits(number);
  Put({digits.data(), digits.size()});
}

void HttpHeadWriter::Grow(size_t more) {
  const size_t used = next_ - start_;
  std::string larger(start_, used);
  larger.resize(2 * (used + more));
  spilled_.swap(larger);
  start_ = spilled_.data();
  next_ = start_ + used;
  end_ = start_ + spilled_.size();
}

void WriteConnectionField(HttpPersistence persistence, HttpHeadWriter& writer) {
  if (persistence == HttpPersistence::kImplied) return;
  writer.Field("Connection", persistence == HttpPersistence::kClose ? "close" : "keep-alive");
}

bool AsksToClose(const HttpHeaders& headers) {
  return std::any_of(headers.begin(), headers.end(), [](const HttpHeaders::Field& field) {
    return EqualsIgnoringCase(field.name, "Connection") && ListHas(field.value, "close");
  });
}

std::string_view WriteRequestHead(const HttpRequest& request, std::string_view host,
                                  HttpHeadWriter& writer) {
  const HttpMethod method = request.method();
  const bool rooted = request.uri().starts_with('/') || request.uri() == "*";
  writer.RequestLine(method, rooted ? "" : "/", request.uri());
  if (!request.headers().contains("Host")) writer.Field("Host", host);
  for (const auto& [name, value] : request.headers()) {
    if (!IsFramingField(name)) writer.Field(name, value);
  }
  if (request.body_size() != 0 || method == HttpMethod::Post || method == HttpMethod::Put ||
      method == HttpMethod::Patch) {
    writer.Field("Content-Length", request.body_size());
  }
  return writer.End();
}

std::string_view WriteResponseHead(const HttpResponse& response, HttpPersistence persistence,
                                   HttpHeadWriter& writer) {
  bool has_date = false;
  writer.StatusLine(response.status());
  for (const auto& [name, value] : response.headers()) {
    if (IsFramingField(name) || EqualsIgnoringCase(name, "Connection")) continue;
    has_date = has_date || EqualsIgnoringCase(name, "Date");
    writer.Field(name, value);
  }
  if (!has_date) writer.DateField();
  WriteConnectionField(persistence, writer);
  if (HasContent(response.status())) writer.Field("Content-Length", response.body_size());
  return writer.End();
}

// The calendar comes from <chrono> because gmtime_r takes a process-wide lock.
std::string FormatHttpDate(time_t time) {
  namespace chrono = std::chrono;
  constexpr std::string_view kDays = "SunMonTueWedThuFriSat";
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  const chrono::sys_seconds moment{chrono::seconds(time)};
  const auto day = chrono::floor<chrono::days>(moment);
  const chrono::year_month_day date(day);
  const chrono::hh_mm_ss clock(moment - day);
  return fmt::format("{}, {:02} {} {:04} {:02}:{:02}:{:02} GMT",
                     kDays.substr(size_t{3} * chrono::weekday(day).c_encoding(), 3),
                     static_cast<unsigned>(date.day()),
                     kMonths.substr(size_t{3} * (static_cast<unsigned>(date.month()) - 1), 3),
                     static_cast<int>(date.year()), clock.hours().count(), clock.minutes().count(),
                     clock.seconds().count());
}

}  // namespace flare::internal
