#include "flare/rpc/internal/call/message_encoding.h"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "flare/base/internal/thread_local.h"
#include "flare/io/internal/connection.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/text_encodings.h"

namespace flare::internal {
namespace {

using google::protobuf::Message;

// Up to this size, copying a frame costs less than sharing its blocks.
constexpr size_t kFlatFrameBytes = 4096;
// A loan takes a system call of its own, which costs about as much as copying this.
constexpr size_t kMinLoanBytes = size_t{64} * 1024;

// Good until the caller waits. Unlike the stack of a fiber that has just woken, it is in the cache.
FLARE_INTERNAL_OPAQUE char* FrameScratch() {
  NotPure();
  thread_local char scratch[kFlatFrameBytes];
  return scratch;
}

class BufferReader final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit BufferReader(const NoncontiguousBuffer& buffer)
      : next_(buffer.begin()), end_(buffer.end()) {}

  bool Next(const void** data, int* size) override {
    if (unread_ == 0) {
      if (next_ == end_) return false;
      unread_ = static_cast<int>(next_++->size());
    }
    *data = next_[-1].data() + next_[-1].size() - unread_;
    *size = std::exchange(unread_, 0);
    count_ += *size;
    return true;
  }
  void BackUp(int count) override {
    unread_ = count;
    count_ -= count;
  }
  bool Skip(int count) override {
    const void* data = nullptr;
    for (int size = 0; count > 0; count -= size) {
      if (!Next(&data, &size)) return false;
    }
    if (count < 0) BackUp(-count);
    return true;
  }
  int64_t ByteCount() const override { return count_; }

 private:
  const BufferSlice* next_;
  const BufferSlice* const end_;
  int unread_ = 0;  // At the end of the slice before next_.
  int64_t count_ = 0;
};

class BufferWriter final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  BufferWriter(NoncontiguousBuffer* buffer, int64_t expected, std::vector<Loan>* loans)
      : buffer_(*buffer), expected_(expected), loans_(loans) {}
  ~BufferWriter() override { Commit(); }

  bool Next(void** data, int* size) override {
    Commit();
    const std::span<char> space = buffer_.Reserve(1, std::max<int64_t>(expected_ - count_, 0));
    *data = space.data();
    // protobuf lends only a string that does not fit in the space which it has.
    *size = reserved_ = static_cast<int>(std::min(space.size(), kMinLoanBytes));
    count_ += reserved_;
    return true;
  }
  void BackUp(int count) override {
    reserved_ -= count;
    count_ -= count;
  }
  int64_t ByteCount() const override { return count_; }

  bool AllowsAliasing() const override { return loans_ != nullptr; }
  bool WriteAliasedRaw(const void* data, int size) override {
    Commit();
    const std::string_view bytes(static_cast<const char*>(data), size);
    bytes.size() < kMinLoanBytes ? buffer_.Append(bytes)
                                 : loans_->push_back({buffer_.ByteSize(), bytes});
    count_ += size;
    return true;
  }

 private:
  void Commit() {
    if (reserved_ >= 0) buffer_.Commit(std::exchange(reserved_, -1));
  }

  NoncontiguousBuffer& buffer_;
  const int64_t expected_;
  std::vector<Loan>* const loans_;
  int reserved_ = -1;
  int64_t count_ = 0;
};

Status MissingFields(const Message& message) {
  return Status(EINVAL,
                fmt::format("{} lacks required fields: {}", std::string(message.GetTypeName()),
                            message.InitializationErrorString()));
}

bool ParseBinary(const NoncontiguousBuffer& bytes, Message* message) {
  if (bytes.ByteSize() > INT_MAX) return false;
  const int size = static_cast<int>(bytes.ByteSize());
  if (const std::string_view first = bytes.FirstContiguous(); first.size() == bytes.ByteSize()) {
    return message->ParsePartialFromArray(first.data(), size);
  }
  BufferReader reader(bytes);
  return message->ParsePartialFromBoundedZeroCopyStream(&reader, size);
}

}  // namespace

Status Payload::Encode(const Message& message, Encoding encoding) {
  if (!message.IsInitialized()) return MissingFields(message);
  if (encoding == Encoding::kBinary) {
    const size_t size = message.ByteSizeLong();
    if (size > INT_MAX) {
      return Status(EINVAL, fmt::format("{} bytes exceed protobuf's limit of 2 GiB", size));
    }
    message_ = &message;
    size_ = size;
    return {};
  }
  std::string text;
  Status status = encoding == Encoding::kLenientJsonWithProtoNames
                      ? PrintJsonWithProtoNames(message, &text)
                      : (encoding == Encoding::kText ? PrintText : PrintJson)(message, &text);
  if (status.ok()) *this = Payload(CreateBufferSlow(text));
  return status;
}

void Payload::Compress(rpc::CompressionAlgorithm algorithm) {
  if (size_ == 0) return;
  NoncontiguousBuffer bytes;
  AppendTo(&bytes);
  *this = Payload(internal::Compress(algorithm, bytes));
}

void Payload::CopyTo(char* out) const {
  if (!message_) return FlattenToSlow(bytes_, out, size_);
  (void)message_->SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(out));
}

void Payload::AppendTo(NoncontiguousBuffer* out, std::vector<Loan>* loans) const {
  if (!message_) return out->Append(bytes_);
  BufferWriter writer(out, static_cast<int64_t>(size_), size_ < kMinLoanBytes ? nullptr : loans);
  google::protobuf::io::CodedOutputStream stream(&writer);
  stream.EnableAliasing(true);  // If the writer allows it.
  message_->SerializeWithCachedSizes(&stream);
}

Status DecodeMessage(const NoncontiguousBuffer& bytes, Encoding encoding, Message* message) {
  if (encoding != Encoding::kBinary) {
    const std::string text = FlattenSlow(bytes);
    if (encoding == Encoding::kJson) return ParseJson(text, message);
    return (encoding == Encoding::kText ? ParseText : ParseJsonIgnoringUnknown)(text, message);
  }
  if (!ParseBinary(bytes, message)) {
    return Status(EINVAL, fmt::format("its {} bytes are not a valid {}", bytes.ByteSize(),
                                      std::string(message->GetTypeName())));
  }
  return message->IsInitialized() ? Status() : MissingFields(*message);
}

bool SendFrame(Connection& connection, std::string_view head, const Payload& body,
               const NoncontiguousBuffer& attachment) {
  const size_t size = head.size() + body.size() + attachment.ByteSize();
  if (size <= kFlatFrameBytes) {
    char* const frame = FrameScratch();
    memcpy(frame, head.data(), head.size());
    body.CopyTo(frame + head.size());
    if (!attachment.Empty()) {
      FlattenToSlow(attachment, frame + head.size() + body.size(), attachment.ByteSize());
    }
    return connection.Write(std::string_view(frame, size));
  }
  NoncontiguousBuffer frame;
  std::vector<Loan> loans;
  frame.Append(head);
  body.AppendTo(&frame, &loans);
  frame.Append(attachment);
  return connection.Write(std::move(frame), loans);
}

}  // namespace flare::internal
