#include "flare/rpc/rpc_client_controller.h"

#include "flare/base/internal/hash.h"

namespace flare {

void RpcClientController::SetBalancingKey(std::string_view key) {
  settings_.key = internal::HashBytes(key);
}

}  // namespace flare
