// The user's headers, which are HTTP's fields or an RPC's metadata.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flare/rpc/rpc_client_controller.h"
#include "tools/press/input/placeholder.h"
#include "tools/press/text.h"

namespace flare::press {

struct Header {
  // Takes "Name: value". A refusal never shows the value, which may be a credential.
  static Expected<Header> Parse(std::string_view line);

  std::string name;
  Pattern value;
};

// Thread-safe.
class RequestMetadata {
 public:
  // The values of one name are joined with commas. Those of a name in "-bin" are given in base64.
  static Expected<RequestMetadata> Parse(const std::vector<std::string>& lines);

  bool varies() const { return !varying_.empty(); }

  // Once for each controller.
  void SetFixed(RpcClientController& controller) const;
  // For each call. It writes in `scratch`.
  void SetVarying(Draw& draw, std::string& scratch, RpcClientController& controller) const;

 private:
  std::vector<Header> fixed_;
  std::vector<Header> varying_;
};

}  // namespace flare::press
