// What the status page shows. Each view is served at /inspect/NAME.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace flare::internal {

class ServerCore;

struct StatusView {
  std::string_view name;
  std::string (*render)(ServerCore& server);  // As JSON.
};

std::span<const StatusView> StatusViews();

}  // namespace flare::internal
