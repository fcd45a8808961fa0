#include "flare/rpc/rpc_client_controller.h"

#include "flare/http/headers.h"
#include "flare/rpc/internal/call/response_metadata.h"

namespace flare {

Status RpcClientController::KeepMetadata(const internal::ResponseMetadata& sent) {
  Status fault;
  const auto read = [&](const HttpHeaders& fields, Metadata* metadata) {
    for (const auto& [name, value] : fields) {
      const Status added = metadata->AppendHttpField(name, value);
      if (added.ok()) continue;
      fault = Status(rpc::STATUS_PARSE_RESPONSE, "cannot parse the response: " + added.message());
    }
  };
  outcome_.metadata = std::make_unique<Received>();
  read(sent.headers, &outcome_.metadata->headers);
  read(sent.trailers, &outcome_.metadata->trailers);
  return fault;
}

}  // namespace flare
