// One side of an HTTP/2 connection (RFC 9113). session.cc has what it sends, and receive.cc what
// the peer does, with the limits on that.
//
// Only the connection's strand touches its state. Any other party queues what it wants done. The
// first to queue has the strand poked when its worker's batch ends, and the strand then carries out
// the whole queue: all replies of a batch share one pass and one write. As hooks only queue too,
// nothing is entered twice, and no lock is held while a hook runs.
//
// A stream that has something to send takes a *turn*, in which it sends all that the windows allow.
// So with ample window streams finish in order, and with little they alternate. A stream closes
// only in Receive, Flush and RefuseBeyond, so the rest may be called while streams() is walked.
//
// Both kinds of waiting, a writer's for room and the peer's for window, follow one rule: one party
// sets a flag and then looks again, and the other makes its change and then reads the flag.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/sched/task.h"
#include "flare/http/internal/h2/frame.h"
#include "flare/http/internal/h2/hpack.h"
#include "flare/http/internal/h2/stream.h"

namespace flare::internal {

class Connection;

class Http2Session : private Task {
 public:
  enum class Role : uint8_t { kServer, kClient };

  // What a server allows one connection.
  static constexpr uint32_t kMaxStreams = 1024;
  // For a block of fields, as HTTP/2 counts. It leaves room around the largest metadata.
  static constexpr uint32_t kMaxFieldBytes = 64 * 1024;

  // It must not outlive `connection`, whose strand must call Flush after each poke.
  Http2Session(Connection& connection, Role role);
  virtual ~Http2Session() = default;

  // Any thread may call these, and none waits. Once the stream has closed they do nothing.

  // On a client, the first output opens the stream, as soon as the server allows one more.
  void Send(Http2Stream& stream, Http2Output&& output);
  // The same for a few bytes of data. They join the stream's last output, if that still waits.
  void SendMore(Http2Stream& stream, std::string_view data);
  void Reset(Http2Stream& stream, Http2Error error);
  // Resets it with INTERNAL_ERROR once its output has left, none of which was the last.
  void CutShort(Http2Stream& stream);
  // Call it after any change, made with a seq_cst operation, that may turn WantsData true.
  void ResumeReceiving(Http2Stream& stream);
  // Has the strand run soon.
  void Wake();
  // Data that was given to Send, and has not reached the connection.
  size_t unsent_bytes() const { return unsent_bytes_.load(std::memory_order_relaxed); }

  // These are for the strand.

  // Takes the whole frames of `input`, and any part of a DATA frame. After a failure, of which the
  // peer has been told, nothing more is sent.
  Status Receive(NoncontiguousBuffer& input);
  // On a client: adds the requests that were queued to streams(), but lets none leave.
  void TakeRequests();
  // Does what was queued, and writes all that flow control allows.
  void Flush();
  // On a server: resets the stream in a way that lets the client retry.
  void Refuse(Http2Stream& stream);
  // On a server: invites the body of a request that expects it.
  void SendContinue(Http2Stream& stream);
  // On a server, after a Flush: ends the stream with `last`, in place of all that is still to come.
  // One that waits for window is reset instead.
  void Conclude(Http2Stream& stream, Http2Output last);
  // Has the peer send something.
  void Ping();
  // On a client: how many streams the server allows, or a few until it has said.
  size_t max_streams() const { return peer_max_streams_; }
  // On a client: ends the requests that wait beyond so many streams as refused. With 0, for a
  // connection that has closed, those include all that are still queued.
  void RefuseBeyond(size_t streams);
  // The connection has closed. Frees the output that waits, and any that is still to come.
  void DropOutput();
  // A server's two steps of leaving (RFC 9113, section 6.8). The first asks for no more streams,
  // and pings. The second says which were seen: those go on, and the client may retry the others.
  // It follows by itself when the ping is answered. Neither is taken twice.
  void AnnounceGoAway();
  void GoAway(Http2Error error = Http2Error::kNone);
  // Whether it has nothing more to read or write, as after an error or the last stream of a GOAWAY.
  bool finished() const;
  std::span<const RefPtr<Http2Stream>> streams() const { return streams_; }

 protected:
  // On a server, for each request. Null refuses it, in a way that lets the client retry.
  virtual RefPtr<Http2Stream> NewStream() { return nullptr; }
  // On a client: no more streams can be opened.
  virtual void OnGoAway(Http2Error /*error*/, std::string_view /*text*/) {}
  // The peer has sent SETTINGS.
  virtual void OnSettings() {}

 private:
  // A stream's window is what one that is not being read may hold. The connection's is given back
  // as bytes arrive, so that a stalled stream holds up no other.
  static constexpr uint32_t kStreamWindowBytes = 1 << 20;
  static constexpr uint32_t kConnectionWindowBytes = 16 << 20;
  // The longest frame that is taken, and sent to a peer that takes it. Each frame cuts a message
  // into one more slice, and at HTTP/2's default of 16 KiB that adds a tenth to a large call's
  // cost.
  static constexpr uint32_t kMaxFrameBytes = 256 << 10;
  // Before a server has said how many it allows. It refuses the others, and some close on too many.
  static constexpr uint32_t kStreamsBeforeSettings = 8;

  enum class Leaving : uint8_t { kNo, kAnnounced, kHeard, kGone };
  static constexpr std::string_view kLeavingPing = "leaving.";

  struct Command {
    enum class Kind : uint8_t { kSend, kReset, kCutShort, kGrantWindow };

    Command(Http2Stream& of, Kind what, Http2Error why, Http2Output&& with)
        : stream(&of), kind(what), error(why), output(std::move(with)) {}

    RefPtr<Http2Stream> stream;
    Kind kind;
    Http2Error error;
    Http2Output output;
  };

  // The DATA frame that is arriving.
  struct ArrivingData {
    uint32_t stream = 0;  // 0 between frames.
    uint32_t bytes_left = 0;
    uint32_t padding_left = 0;
    bool ends_stream = false;
  };

  // The block of fields that is arriving. No other frame may come until it is whole.
  struct ArrivingFields {
    uint32_t stream = 0;  // 0 between blocks.
    bool ends_stream = false;
    size_t bytes = 0;       // As HTTP/2 counts the fields.
    size_t wire_bytes = 0;  // Of its frames.
  };

  // In session.cc.
  void Queue(Http2Stream& stream, Command::Kind kind, Http2Error error, Http2Output&& output);
  void Run() override;
  void ExecuteQueue();
  void Execute(Command& command);
  void Submit(Http2Stream& stream, Http2Output& output);
  bool MayOpenStreams() const;
  bool MustWait() const;
  void Open(Http2Stream& stream, Http2Fields& head);
  bool AdmitWaiting();
  void ScheduleReset(Http2Stream& stream, Http2Error error);
  void GiveTurn(Http2Stream& stream);
  void RunTurns();
  void RunTurn(Http2Stream& stream);
  void SendData(Http2Stream& stream);
  void SendHead(Http2Stream& stream, const Http2Fields& head);
  void SendFields(Http2Stream& stream, const Http2Fields& fields, bool ends_stream);
  void SendSettings();
  void SendGoAway(uint32_t last_stream, Http2Error error, std::string_view text);
  void SendNumber(h2::Type type, uint32_t stream, uint32_t number);
  void SendFrame(h2::Type type, uint8_t flags, uint32_t stream, std::string_view body);
  void ResetNow(Http2Stream& stream, Http2Error error);
  void GrantWindow(Http2Stream& stream);
  void NoteSent(Http2Stream& stream, size_t bytes);
  void Adopt(Http2Stream& stream);
  void Close(Http2Stream& stream, Http2Error error);

  // In receive.cc. Those that return a bool return false if they need more input, or have failed.
  bool ReceiveNext(NoncontiguousBuffer& input);
  bool MayReceive(const h2::Header& header);
  bool BeginData(const h2::Header& header, NoncontiguousBuffer& input);
  bool ContinueData(NoncontiguousBuffer& input);
  void ReceiveWhole(const h2::Header& header, std::string_view body);
  void ReceiveHeaders(const h2::Header& header, std::string_view body);
  void AcceptStream(uint32_t id);
  void ReceiveFields(const h2::Header& header, std::string_view bytes);
  void EndFields(Http2Stream& stream);
  void ReceiveEnd(Http2Stream& stream);
  void ReceiveSettings(std::string_view body);
  void ApplySetting(h2::Setting setting, uint32_t value);
  void ReviewWindows();
  void ReceivePing(const h2::Header& header, std::string_view body);
  void ReceiveGoAway(std::string_view body);
  void ReceiveWindowUpdate(uint32_t id, uint32_t bytes);
  void Acknowledge(h2::Type type, std::string_view body);
  Http2Stream* FindReceiver(uint32_t id);
  bool IsIdle(uint32_t id) const;
  MessageRules::Kind kind_of_input() const;
  void NoteRun(uint32_t id, size_t bytes);
  bool HasResetTooMany();
  bool Fail(Http2Error error, std::string_view why);

  Connection& connection_;
  const Role role_;
  std::atomic<size_t> unsent_bytes_{0};
  std::atomic<bool> wake_due_{false};  // This task is queued.
  SpinLock lock_;
  std::vector<Command> queue_;
  bool dropping_ = false;

  // The strand's.
  std::vector<Command> batch_;
  std::vector<RefPtr<Http2Stream>> streams_;  // Those that are open or waiting.
  Http2StreamIndex open_;
  std::list<Http2Stream::Waiting> waiting_;
  bool holds_requests_ = false;
  uint32_t last_id_ = 0;           // The highest that the client has used,
  uint32_t last_accepted_id_ = 0;  // and that the server has not ignored.
  Leaving leaving_ = Leaving::kNo;
  bool peer_is_leaving_ = false;

  FieldEncoder encoder_;
  NoncontiguousBuffer frames_;       // What has been written in this pass.
  std::vector<uint32_t> turns_;      // Streams that can go on.
  std::list<Http2Stream*> starved_;  // Those that wait for the connection's window.
  int64_t window_bytes_ = h2::kDefaultWindowBytes;
  uint32_t peer_stream_window_bytes_ = h2::kDefaultWindowBytes;
  uint32_t peer_frame_bytes_ = h2::kDefaultFrameBytes;
  uint32_t peer_max_streams_ = kStreamsBeforeSettings;
  bool windows_changed_ = false;

  FieldDecoder decoder_;
  bool awaits_preface_;
  bool awaits_settings_ = true;
  ArrivingData data_;
  ArrivingFields fields_;
  uint32_t ungranted_bytes_ = 0;
  uint32_t run_id_ = 0;   // The stream whose data came last,
  size_t run_bytes_ = 0;  // and how much of it in a row.
  size_t excess_resets_ = 0;
  SteadyTime resets_forgiven_at_ = ReadSteadyClock();
  Status failure_;
};

}  // namespace flare::internal
