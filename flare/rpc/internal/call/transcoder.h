#pragma once

#include <cstddef>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

// Takes the place of a call's Encoding, where a message is more or less than the bytes that stand
// for it: in REST a request has fields from the URL, and a response may be sent in part. It runs
// where messages are parsed and serialised, so it may take its time.
class Transcoder {
 public:
  // As EstimateParsedSize, DecodeMessage and Payload::Encode.
  virtual size_t Weigh(const NoncontiguousBuffer& bytes, const google::protobuf::Message& type,
                       size_t limit) const = 0;
  virtual Status Decode(const NoncontiguousBuffer& bytes,
                        google::protobuf::Message* message) const = 0;
  virtual Status Encode(const google::protobuf::Message& message, Payload* payload) = 0;

 protected:
  ~Transcoder() = default;
};

}  // namespace flare::internal
