#include "tools/press/input/file.h"

#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace flare::press {
namespace {

// Far above any request or result. It ends the reading of an endless device.
constexpr size_t kMaxFileBytes = size_t{1} << 30;

struct Closer {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, Closer>;

Status Cannot(std::string_view verb, const std::string& path, int error = errno) {
  return Refusal("cannot {} {}: {}", verb, path, std::generic_category().message(error));
}

Expected<std::string> FromUtf16(std::string bytes, const std::string& path) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return Cannot("decode", path);
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread != 0) return Refusal("{} starts as UTF-16, but is not: save it as UTF-8", path);
  text.resize(text.size() - room);
  return text;
}

}  // namespace

Expected<std::string> ReadFile(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) return Cannot("read", path);
  std::string bytes;
  char block[4096];
  while (!std::feof(file.get())) {
    bytes.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (std::ferror(file.get())) return Cannot("read", path);
    if (bytes.size() > kMaxFileBytes) return Refusal("{} is larger than 1 GiB", path);
  }
  return bytes;
}

Expected<std::string> ReadTextFile(const std::string& path) {
  auto bytes = ReadFile(path);
  if (!bytes) return bytes;
  if (bytes->starts_with("\xff\xfe") || bytes->starts_with("\xfe\xff")) {
    return FromUtf16(std::move(*bytes), path);
  }
  if (bytes->starts_with("\xef\xbb\xbf")) bytes->erase(0, 3);
  return bytes;
}

Status WriteFile(const std::string& path, std::string_view bytes) {
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    return Cannot("write", path);
  }
  return {};
}

Status CheckWritable(const std::string& path) {
  struct stat info {};
  const bool exists = stat(path.c_str(), &info) == 0;
  if (exists && S_ISDIR(info.st_mode)) return Cannot("write", path, EISDIR);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  return access((exists ? path : folder).c_str(), W_OK) == 0 ? Status() : Cannot("write", path);
}

}  // namespace flare::press
