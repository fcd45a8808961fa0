#include "tools/press/input/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "flare/base/internal/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr size_t kMaxFileMib = 1024;  // As much as a payload may have.
// Text takes several times its size once it is parsed.
constexpr size_t kMaxTextFileMib = 256;
constexpr size_t kMaxRequests = 1'000'000;

Status CannotWrite(const std::string& path, int error = errno) {
  return Refusal("cannot write {}: {}", path, std::generic_category().message(error));
}

}  // namespace

Expected<std::string> ReadFile(const std::string& path) {
  return internal::ReadFile(path, kMaxFileMib);
}

Expected<std::string> ReadTextFile(const std::string& path) {
  return internal::ReadTextFile(path, kMaxTextFileMib);
}

Status CheckRequestCount(size_t count) {
  if (count <= kMaxRequests) return {};
  return Refusal("a file may hold {} requests; placeholders give more", FormatCount(kMaxRequests));
}

Status WriteFile(const std::string& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  return file << bytes << std::flush ? Status() : CannotWrite(path);
}

Status CheckWritable(const std::string& path) {
  struct stat info {};
  const bool exists = stat(path.c_str(), &info) == 0;
  if (exists && S_ISDIR(info.st_mode)) return CannotWrite(path, EISDIR);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  return access((exists ? path : folder).c_str(), W_OK) == 0 ? Status() : CannotWrite(path);
}

}  // namespace flare::press
