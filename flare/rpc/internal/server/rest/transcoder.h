#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "flare/rpc/internal/call/transcoder.h"
#include "flare/rpc/internal/server/rest/binding.h"

namespace flare::internal {

// Makes one call's request of its URL and its body, and bodies of its responses. JSON is parsed
// into the handler's own message, and printed from it.
class RestTranscoder final : public Transcoder {
 public:
  // `binding` must outlive it, and match the path of `target`.
  RestTranscoder(const RestBinding& binding, std::string_view target,
                 std::string_view content_type);

  size_t Weigh(const NoncontiguousBuffer& body, const google::protobuf::Message& type,
               size_t limit) const override;
  Status Decode(const NoncontiguousBuffer& body, google::protobuf::Message* request) const override;
  Status Encode(const google::protobuf::Message& response, Payload* body) override;

  // Before Decode.
  void ReplaceQuery(std::string_view query);

  const RestBinding& binding() const { return binding_; }
  // What it holds of the request.
  size_t bytes() const { return target_.size() + request_type_.size(); }
  // If the response's body is raw: the content type of the last one that was encoded.
  const std::string& response_type() const { return response_type_; }

 private:
  Status DecodeBody(const NoncontiguousBuffer& body, google::protobuf::Message* request) const;

  const RestBinding& binding_;
  std::string target_;
  const std::string request_type_;  // Only of a raw body.
  std::string response_type_;
};

}  // namespace flare::internal
