#include "flare/base/internal/text.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/stubs/common.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstdint>

#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/unique_fd.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include <utf8_validity.h>
#endif

namespace flare::internal {
namespace {

// C0, DEL, or C1, which takes two bytes.
bool IsControl(std::string_view character) {
  return character < " " || character == "\x7F" ||
         (character >= "\xC2\x80" && character < "\xC2\xA0");
}

bool HasUtf16Mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

Expected<std::string> FromUtf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return Status(EINVAL, "this system cannot decode UTF-16; save it as UTF-8");
  }
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread != 0) return Status(EINVAL, "it starts as UTF-16, but is not; save it as UTF-8");
  text.resize(text.size() - room);
  return text;
}

Status CannotRead(const std::string& path, int code, std::string_view why = {}) {
  return Status(code, fmt::format("cannot read {}: {}", path, why.empty() ? ErrnoText(code) : why));
}

}  // namespace

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces(1 + std::count(text.begin(), text.end(), separator));
  for (std::string_view& piece : pieces) piece = TakeUntil(&text, separator);
  return pieces;
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (size_t i = 0; i != text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool plain =
        byte == ' ' ? i != 0 && i + 1 != text.size() : byte > ' ' && byte <= '~' && byte != '%';
    plain ? encoded += text[i] : encoded += fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool escaped =
        text.size() >= 3 && text[0] == '%' &&
        std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += escaped ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

bool IsUtf8(std::string_view bytes) {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  return utf8_range::IsStructurallyValid({bytes.data(), bytes.size()});
#else
  return google::protobuf::internal::IsStructurallyValidUTF8({bytes.data(), bytes.size()});
#endif
}

std::string_view Truncate(std::string_view text, size_t max_bytes) {
  size_t size = std::min(text.size(), max_bytes);
  while (size != 0 && size != text.size() && (text[size] & 0xC0) == 0x80) --size;
  return text.substr(0, size);
}

std::string ToPrintable(std::string_view bytes) {
  std::string printable;
  while (!bytes.empty()) {
    const auto lead = static_cast<uint8_t>(bytes[0]);
    const std::string_view character = bytes.substr(0, std::max(1, std::countl_one(lead)));
    const bool plain = IsUtf8(character) && !IsControl(character);
    plain ? printable += character : printable += fmt::format("\\x{:02x}", lead);
    bytes.remove_prefix(plain ? character.size() : 1);
  }
  return printable;
}

Expected<std::string_view> AsText(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  if (HasUtf16Mark(bytes) || bytes.substr(0, 4).find('\0') != std::string_view::npos) {
    return Status(EINVAL, "the text looks like UTF-16 or binary data; it must be UTF-8");
  }
  return bytes;
}

Expected<std::string> ReadFile(const std::string& path, size_t max_mib) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return CannotRead(path, errno);
  struct stat info {};
  const bool too_large = fstat(file.get(), &info) == 0 && S_ISREG(info.st_mode) &&
                         static_cast<size_t>(info.st_size) > max_mib << 20;
  std::string bytes;
  char block[4096];
  while (!too_large && bytes.size() <= max_mib << 20) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(file.get(), block, sizeof block));
    if (got < 0) return CannotRead(path, errno);
    if (got == 0) return bytes;
    bytes.append(block, got);
  }
  return CannotRead(path, EFBIG, fmt::format("it exceeds {} MiB", max_mib));
}

Expected<std::string> ReadTextFile(const std::string& path, size_t max_mib) {
  auto bytes = ReadFile(path, max_mib);
  if (!bytes) return bytes;
  if (HasUtf16Mark(*bytes)) bytes = FromUtf16(std::move(*bytes));
  const auto text = bytes ? AsText(*bytes) : bytes.error();
  if (!text) return CannotRead(path, EINVAL, text.error().message());
  return std::string(*text);
}

}  // namespace flare::internal
