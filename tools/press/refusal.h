#pragma once

#include <fmt/core.h>

#include <utility>

#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare::press {

// Why press cannot do as it was asked, in words for the user. The code means nothing.
template <class... Args>
Status Refusal(fmt::format_string<Args...> format, Args&&... args) {
  return Status(1, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace flare::press
