// What the status page shows. Each view is served at /inspect/NAME.
#pragma once

#include <span>
#include <string_view>

#include "flare/admin/internal/json.h"

namespace flare::internal {

class ServerCore;

struct StatusView {
  std::string_view name;
  Json (*render)(ServerCore& server);
};

std::span<const StatusView> StatusViews();

}  // namespace flare::internal
