// One side of a streaming call, whatever its protocol: a bounded inbox, and a writer that waits for
// room. ServerStream and ClientStream say what its end means; a StreamCodec does the framing.
//
// All state is under the lock of one wait list, and whoever changes it wakes all that wait. Only
// the codec's room is outside: a writer asks for that between two looks at a counter which OnRoom
// raises, so room that comes after the question either changes the counter or finds it listed.
// A writer that has room takes no lock: it may miss an end, as it could a moment after unlocking.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/wait_list.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/internal/call/response_metadata.h"
#include "flare/rpc/stream.h"

namespace flare::internal {

class Transcoder;

// A protocol's part in one stream. The reader's and the writer's fibers call it, maybe at the same
// time. None of it waits.
class StreamCodec {
 public:
  virtual ~StreamCodec() = default;

  // Sends `message`, unless it is null, and ends this direction if it is the `last`. A server ends
  // its direction with StreamingCall::WriteEnd instead.
  virtual void Send(const Payload* message, bool last) = 0;

  // Whether to send more now. After a false, the protocol must call Stream::OnRoom.
  virtual bool HasRoom() = 0;

  // The reader has taken or dropped messages of so many bytes, and the peer may send that much
  // more.
  virtual void OnConsumed(size_t bytes) = 0;

  // On a client: the reader is about to wait for the first message. The server must then learn of
  // the call, even if nothing has been sent.
  virtual void OnListening() {}

  // On a client, from any thread: tells the server that the call is given up.
  virtual void Cancel() {}

  // On the reader's fiber, where it may take its time: turns what was delivered into the message.
  virtual Status Unwrap(NoncontiguousBuffer* /*message*/) { return {}; }
};

// For an option whose 0 means for ever.
inline Duration PatienceOf(std::chrono::milliseconds timeout) {
  return timeout.count() > 0 ? TimeAfter(timeout, SteadyTime()).time_since_epoch()
                             : Duration::max();
}

class Stream : public StreamEnd {
 public:
  // What an inbox holds before it is full(), beside the one message that fills it.
  static constexpr size_t kInboxBytes = size_t{1} << 20;

  // What the writer of a body cuts that into, so that it is never far ahead of its reader.
  static constexpr size_t kPieceBytes = size_t{64} * 1024;

  enum class Arrival : uint8_t { kMessage, kEnd, kNotYet };

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // For the protocol. Any thread may call these, and none waits.

  // Never refuses: the protocol holds its peer back while full().
  void Deliver(NoncontiguousBuffer message);
  // The same for several messages, end to end, which costs little more than for one.
  void Deliver(NoncontiguousBuffer messages, std::span<const size_t> sizes);
  bool full() const { return charged_bytes_.load() >= inbox_bytes_.load(); }
  // While it is shrunk, one message fills it.
  void ShrinkInbox(bool shrunk) { inbox_bytes_ = shrunk ? 1 : kInboxBytes; }
  size_t unread_bytes() const { return charged_bytes_.load() + unparsed_bytes_.load(); }
  // The peer's direction is complete, and this side's goes on.
  void EndInput();
  // The call is over. What has been delivered can still be read. The first end is the one reported.
  // `never_started` passes on proof that the server did not start the call.
  void End(Status status, bool never_started = false,
           std::unique_ptr<ResponseMetadata> metadata = nullptr);
  // For metadata that comes before the end. End adds its trailers to it.
  void KeepMetadata(std::unique_ptr<ResponseMetadata> metadata);
  // The same as End, but only if the peer's direction is not complete.
  void EndIfIncomplete(Status status);
  // Fails the call now, and drops what has not been read.
  void Abort(Status why);
  void OnRoom();

  bool Read(google::protobuf::Message* message) override;
  void CloseReader() override;
  bool Write(const google::protobuf::Message* message, bool last, bool compressible) override;
  Status status() final;

  // As Write, for a message that is not the last and needs no encoding. If there is no room for
  // it within `patience`, the call fails.
  bool WriteBytes(NoncontiguousBuffer bytes, Duration patience);

  // The halves of Read. Receive waits for a message, but not beyond `until`.
  Arrival Receive(NoncontiguousBuffer* bytes, SteadyTime until);
  bool Parse(NoncontiguousBuffer* bytes, google::protobuf::Message* message);

  // Whether it was Abort that ended it, so that the peer may still be sending.
  bool aborted();
  // Whether it has ended with End's proof, and without a message.
  bool never_started() const { return never_started_.load(); }

 protected:
  enum class Side : uint8_t { kServer, kClient };

  explicit Stream(Side side) : side_(side) {}
  ~Stream() = default;

  // Before the first Read or Write, unless it has ended.
  void Connect(StreamCodec* codec, Encoding encoding, SteadyTime deadline,
               Transcoder* transcoder = nullptr);

  // Ends this side's direction, with `message` if that is not null. Returns whether that was sent.
  virtual bool SendLast(const google::protobuf::Message* message) = 0;
  // Whether `bytes` may be parsed into `message`. It may wait. A failure ends the call as it is.
  virtual Status MakeRoom(const NoncontiguousBuffer& /*bytes*/,
                          const google::protobuf::Message& /*message*/) {
    return {};
  }
  // For MakeRoom: so many bytes have left the inbox, and still count as unread.
  void set_unparsed_bytes(size_t bytes) { unparsed_bytes_ = bytes; }
  // Abort has ended the call.
  virtual void OnAborted() {}
  // Gives the codec what has been written.
  virtual void Transmit(const Payload* message, bool last) { codec_->Send(message, last); }

  bool Send(const google::protobuf::Message* message, bool last, bool compressible = true);
  // Aborts for a fault in what was read, even if the call had ended well.
  void Reject(const Status& why);
  bool ended();
  // Whether any message has been delivered.
  bool heard();
  // Once it has ended. Null if End was given none.
  std::unique_ptr<ResponseMetadata> TakeMetadata() { return std::move(metadata_); }

 private:
  Arrival Take(NoncontiguousBuffer* message, SteadyTime until);
  void PopFront(NoncontiguousBuffer* message);
  bool AwaitRoom(Duration patience = Duration::max());
  bool IsLate() const { return deadline_ != kNever && ReadSteadyClock() >= deadline_; }
  void TimeOut();

  const Side side_;
  Encoding encoding_ = Encoding::kBinary;
  SteadyTime deadline_ = kNever;
  StreamCodec* codec_ = nullptr;
  Transcoder* transcoder_ = nullptr;

  WaitList waiters_;
  NoncontiguousBuffer inbox_;  // The messages, end to end.
  std::deque<size_t> sizes_;
  std::atomic<size_t> charged_bytes_{0};
  std::atomic<size_t> unparsed_bytes_{0};
  std::atomic<size_t> inbox_bytes_{kInboxBytes};
  uint64_t room_events_ = 0;
  bool input_ended_ = false;
  bool discarding_ = false;
  std::atomic<bool> ended_{false};
  bool aborted_ = false;
  bool heard_ = false;
  std::atomic<bool> never_started_{false};
  Status status_;
  std::unique_ptr<ResponseMetadata> metadata_;

  bool has_listened_ = false;  // The reader's.

  // The writer's.
  bool output_ended_ = false;
  size_t bytes_since_yield_ = 0;
};

}  // namespace flare::internal
