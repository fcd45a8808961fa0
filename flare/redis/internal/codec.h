#pragma once

namespace flare::internal::resp {

// Makes "redis" a scheme for channels whose calls are Requests. It may be called again.
void RegisterRedisProtocol();

}  // namespace flare::internal::resp
