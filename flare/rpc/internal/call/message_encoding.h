// Messages to bytes and back. Protobuf reads and writes buffer chains in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/rpc/compression_algorithm.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare::internal {

class Connection;
struct Loan;

enum class Encoding : uint8_t {
  kBinary,
  kText,
  kJson,
  kLenientJson,                // Reading it passes over fields that the message lacks.
  kLenientJsonWithProtoNames,  // And writing it spells names as the .proto file does.
};

// The body of a frame that is about to be sent. A binary message is only measured here, and is then
// serialised straight into its frame, so it must stay unchanged until then.
class Payload {
 public:
  Payload() = default;
  explicit Payload(NoncontiguousBuffer bytes)
      : bytes_(std::move(bytes)), size_(bytes_.ByteSize()) {}

  // For an empty payload. A failure's message names the cause; its code means nothing.
  Status Encode(const google::protobuf::Message& message, Encoding encoding);

  // Replaces it by its compressed bytes.
  void Compress(rpc::CompressionAlgorithm algorithm);

  // For a protocol that compresses the messages of a stream: whether it may this one.
  bool compressible() const { return compressible_; }
  void set_compressible(bool compressible) { compressible_ = compressible; }

  size_t size() const { return size_; }
  void CopyTo(char* out) const;
  // With `loans`, the large strings that protobuf will lend are not copied, but listed there.
  void AppendTo(NoncontiguousBuffer* out, std::vector<Loan>* loans = nullptr) const;

 private:
  const google::protobuf::Message* message_ = nullptr;
  NoncontiguousBuffer bytes_;
  size_t size_ = 0;
  bool compressible_ = true;
};

// Replaces `message`. A failure's message names the cause; its code means nothing.
Status DecodeMessage(const NoncontiguousBuffer& bytes, Encoding encoding,
                     google::protobuf::Message* message);

// Writes the three parts to `connection` in one piece. Returns false if it is closed.
bool SendFrame(Connection& connection, std::string_view head, const Payload& body,
               const NoncontiguousBuffer& attachment = {});

}  // namespace flare::internal
