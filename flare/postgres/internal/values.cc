#include "flare/postgres/internal/values.h"

#include <libpq-fe.h>

#include <cstdint>
#include <ctime>
#include <memory>

#include "flare/postgres/internal/failure.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::postgres {

using std::chrono::microseconds;
using std::chrono::seconds;

// In UTC, so a timestamp without a zone is in that too.
std::string FormatTime(Time time) {
  const auto exact = std::chrono::floor<microseconds>(time);
  const auto whole = std::chrono::floor<seconds>(exact);
  const std::time_t since_epoch = whole.time_since_epoch().count();
  std::tm parts{};
  gmtime_r(&since_epoch, &parts);
  char text[32];
  const size_t size = std::strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &parts);
  return fmt::format("{}.{:06}+00", std::string_view(text, size), (exact - whole).count());
}

// Between quotes, only a quote and a backslash mean anything.
void AppendElement(const Parameter& element, std::string* array) {
  if (array->size() > 1) *array += ',';
  if (!element.data) {
    *array += "NULL";
    return;
  }
  *array += element.is_bytes ? R"("\\x)" : "\"";
  for (const char c : *element.data) {
    if (element.is_bytes) {
      *array += fmt::format("{:02x}", static_cast<unsigned char>(c));
      continue;
    }
    if (c == '"' || c == '\\') *array += '\\';
    *array += c;
  }
  *array += '"';
}

bool Parse(const Field& field, bool* value) {
  *value = field.text == "t";
  return *value || field.text == "f";
}

bool Parse(const Field& field, std::string* value) {
  if (!field.is_bytes) {
    *value = *field.text;
    return true;
  }
  size_t size = 0;
  const std::unique_ptr<unsigned char, decltype(&PQfreemem)> bytes(
      PQunescapeBytea(reinterpret_cast<const unsigned char*>(field.text->data()), &size),
      PQfreemem);
  if (bytes) value->assign(reinterpret_cast<const char*>(bytes.get()), size);
  return bytes != nullptr;
}

// Like "2024-02-29 13:05:00.25+05:30", which is the server's DateStyle unless that is changed. The
// fraction and the zone may be missing.
bool Parse(const Field& field, Time* value) {
  std::tm parts{};
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a Field's text ends in a zero.
  const char* rest = strptime(field.text->data(), "%Y-%m-%d %H:%M:%S", &parts);
  if (!rest) return false;
  microseconds fraction{0};
  if (*rest == '.') {
    int64_t unit = 1'000'000;
    for (++rest; *rest >= '0' && *rest <= '9'; ++rest) {
      unit /= 10;
      fraction += microseconds((*rest - '0') * unit);
    }
  }
  std::tm zone{};
  if (*rest != '\0') rest = strptime(rest, "%z", &zone);
  if (!rest || *rest != '\0') return false;
  const seconds whole(timegm(&parts) - zone.tm_gmtoff);
  if (std::chrono::abs(whole) >= std::chrono::floor<seconds>(Time::duration::max())) return false;
  *value = Time(whole) + fraction;
  return true;
}

Status WrongColumnCount(size_t columns, size_t types) {
  return Failure(rpc::STATUS_INTERNAL,
                 fmt::format("the result has {} columns, but {} types were given", columns, types));
}

// It does not quote the value, as the message may reach a client.
Status WrongType(const Field& field) {
  return Failure(rpc::STATUS_INTERNAL,
                 fmt::format("the column \"{}\" {}", field.column,
                             field.text ? "has a value that does not fit the type given for it"
                                        : "is NULL, so its type must be a std::optional"));
}

}  // namespace flare::internal::postgres
