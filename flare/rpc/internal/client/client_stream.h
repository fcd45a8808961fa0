// A client's call whose messages stream. It is a Channel::Call like any other, but its attempts
// outlast the function that opens them.
//
// Each attempt is a Stream of its own, called a leg. One that ends without having started is
// replaced, by the reader or the writer, whichever sees that first, and what was written is sent
// again. Messages are kept and sent under the mutex under which a leg is replaced, and always go to
// the current leg. So the current leg has been sent each message exactly once, and in order.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/mutex.h"
#include "flare/rpc/internal/call/stream.h"
#include "flare/rpc/internal/client/call.h"

namespace flare::internal {

// A subclass supplies the request, and says what the messages mean. One reader and one writer may
// use it at once. The reader must read to the end, or call CloseReader; either finishes the call.
class ClientStream : public StreamEnd {
 public:
  bool Read(google::protobuf::Message* message) override;
  void CloseReader() final;
  bool Write(const google::protobuf::Message* message, bool last, bool compressible) override;
  void DropWriter() final;
  Status status() override;

 protected:
  // `controller` may be null.
  ClientStream(std::shared_ptr<Channel> channel, RpcClientController* controller);
  ~ClientStream();

  // Once, before the rest. Waits only as Call::Begin does. `request` must last as long as this
  // object.
  void Open(ClientRequest& request);
  // Around the call. A failure ends it before it begins.
  virtual Status OnOpening(const Channel& /*channel*/) { return {}; }
  virtual void OnFinished(Status* /*outcome*/) {}

  // As Stream's. These leave it to the caller to Finish.
  Stream::Arrival Receive(NoncontiguousBuffer* bytes, SteadyTime until);
  bool WriteBytes(const NoncontiguousBuffer& bytes, Duration patience);
  bool ReadMessage(google::protobuf::Message* message);
  void Reject(const Status& why);
  // From either side: ends the call, unless it has ended.
  void GiveUp(Status why);
  void Finish();
  bool finished() const { return !channel_; }

  RpcClientController& controller() const { return controller_; }

 private:
  class Leg;
  struct Canceller {
    void operator()() const;
    Leg* leg;
  };
  using Watch = std::optional<CancelSignal::Watch<Canceller>>;

  struct Written {
    std::optional<Payload> message;
    bool last;
  };

  Leg& leg() const { return *leg_.load(); }
  // The current leg, which lasts until that side asks again.
  Leg& Use(std::atomic<Leg*>& announced);
  void AddLeg(Ticket ticket);
  void AddEndedLeg(const Status& why);
  bool Replace(Leg& ended);
  void Transmit(const Payload* message, bool last);

  std::shared_ptr<Channel> channel_;  // Null once it is finished.
  RpcClientController default_controller_;
  RpcClientController& controller_;
  const ClientRequest* request_ = nullptr;
  RefPtr<CallScope> parent_;
  std::atomic<Leg*> leg_{nullptr};
  std::atomic<Leg*> readers_leg_{nullptr};
  std::atomic<Leg*> writers_leg_{nullptr};
  bool answered_ = false;    // The reader's.
  bool wrote_last_ = false;  // The writer's.

  fiber::Mutex mutex_;
  std::optional<Channel::Call> call_;
  std::vector<std::shared_ptr<Leg>> legs_;  // The current one, and those that a side still uses.
  Watch controller_watch_;
  Watch parent_watch_;
  std::optional<std::vector<Written>> written_{std::in_place};  // Nothing once it is too late.
  size_t written_bytes_ = 0;
};

// The part of a codec that is the same wherever a stream has its connection to itself: TCP is its
// flow control, and closing the connection cancels it.
class SoleStreamCodec : public StreamCodec {
 public:
  explicit SoleStreamCodec(ClientConnection& connection) : connection_(connection) {}

  bool HasRoom() final { return connection_.HasRoomForStream(); }
  void OnConsumed(size_t /*bytes*/) final { connection_.ResumeReading(); }
  void Cancel() final { connection_.Abort(Status(ECANCELED, "its stream was cancelled")); }

 protected:
  ClientConnection& connection() const { return connection_; }

 private:
  ClientConnection& connection_;
};

}  // namespace flare::internal
