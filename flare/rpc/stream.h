// The two directions of a streaming call. docs/guide/streaming.md shows them at work.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "flare/base/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare {
namespace internal {

// One side of a streaming call, as its reader and its writer see it.
class StreamEnd {
 public:
  virtual bool Read(google::protobuf::Message* message) = 0;
  virtual void CloseReader() = 0;
  virtual bool Write(const google::protobuf::Message* message, bool last, bool compressible) = 0;
  virtual void DropWriter() {}
  virtual Status status() = 0;

 protected:
  ~StreamEnd() = default;
};

}  // namespace internal

// The messages from the other side. One fiber or thread uses it at a time, which need not be the
// one that writes. A handler's reader must not be used once the handler has returned.
template <class T>
class StreamReader {
 public:
  explicit StreamReader(std::shared_ptr<internal::StreamEnd> stream) : stream_(std::move(stream)) {}
  StreamReader(StreamReader&&) noexcept = default;
  StreamReader& operator=(StreamReader other) noexcept {
    std::swap(stream_, other.stream_);
    return *this;
  }
  ~StreamReader() { Close(); }

  // Waits for the next message. Returns nothing if there are no more, and status() then says why.
  std::optional<T> Read() {
    std::optional<T> message(std::in_place);
    if (!stream_->Read(&*message)) message.reset();
    return message;
  }
  // The same, into a message whose memory it uses again, which is faster. Returns false if there
  // are no more.
  bool Read(T* message) {
    message->Clear();
    return stream_->Read(message);
  }

  // Why the call has failed, if it has. Ok after the last Read means that no message is missing.
  Status status() const { return stream_->status(); }

  // Reads no more. On a client, that cancels the call unless it has ended.
  void Close() {
    if (stream_) stream_->CloseReader();
  }

 private:
  std::shared_ptr<internal::StreamEnd> stream_;
};

// The messages for the other side. One fiber or thread uses it at a time. A handler's writer must
// not be used once the handler has returned.
//
// Each function returns false if the call has ended or this direction is closed. True says that the
// message is on its way, and not that it has arrived.
template <class T>
class StreamWriter {
 public:
  explicit StreamWriter(std::shared_ptr<internal::StreamEnd> stream) : stream_(std::move(stream)) {}
  StreamWriter(StreamWriter&&) noexcept = default;
  StreamWriter& operator=(StreamWriter other) noexcept {
    std::swap(stream_, other.stream_);
    return *this;
  }
  // A client's writer that was not closed cancels the call, so that half of an upload never passes
  // for all of it. A handler's is closed when the handler returns.
  ~StreamWriter() {
    if (stream_) stream_->DropWriter();
  }

  // Waits while the reader is too far behind.
  bool Write(const T& message) {
    return stream_->Write(&message, /*last=*/false, /*compressible=*/true);
  }
  // The same, for a message that is to stay as it is on a stream that is compressed, which only
  // those over grpc:// are: one that holds a secret, say, or an image.
  bool WriteUncompressed(const T& message) {
    return stream_->Write(&message, /*last=*/false, /*compressible=*/false);
  }

  // These two end this direction. In a handler they end the call, with the controller's status.
  bool WriteLast(const T& message) {
    return stream_->Write(&message, /*last=*/true, /*compressible=*/true);
  }
  bool Close() { return stream_->Write(nullptr, /*last=*/true, /*compressible=*/true); }

 private:
  std::shared_ptr<internal::StreamEnd> stream_;
};

}  // namespace flare
