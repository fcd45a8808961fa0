#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tools/press/text.h"

namespace flare::press {

// The bytes of a file of up to 1 GiB.
Expected<std::string> ReadFile(const std::string& path);

// A file of up to 256 MiB that a person saved, as UTF-8 without a byte order mark.
Expected<std::string> ReadTextFile(const std::string& path);

// Refuses that many requests in one file, if they are too many: each takes hundreds of bytes,
// however short its text.
Status CheckRequestCount(size_t count);

Status WriteFile(const std::string& path, std::string_view bytes);

// Whether WriteFile can be expected to work, so that a long run is not lost to a typo.
Status CheckWritable(const std::string& path);

}  // namespace flare::press
