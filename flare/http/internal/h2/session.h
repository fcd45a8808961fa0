// One side of an HTTP/2 connection, over nghttp2, which only two files see: session.cc has
// what streams send, and callbacks.cc what the peer does.
//
// nghttp2 is not thread-safe, so only the connection's strand touches it. Any other party queues
// what it wants done. The first to queue has the strand poked when its worker's batch ends, and the
// strand then carries out the whole queue: all replies of a batch share one pass and one write. As
// hooks only queue too, nothing enters nghttp2 twice, and no lock is held while a hook runs.
//
// Both kinds of waiting, a writer's for room and the peer's for window, follow one rule: one party
// sets a flag and then looks again, and the other makes its change and then reads the flag.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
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
#include "flare/http/internal/h2/fields.h"

struct nghttp2_session;

namespace flare::internal {

class Connection;

inline constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

// Those of RFC 9113, section 7, that mean something here.
enum class Http2Error : uint32_t {
  kNone = 0,
  kInternal = 2,
  kRefusedStream = 7,
  kCancel = 8,
  kEnhanceYourCalm = 11,
  kInadequateSecurity = 12,
};

std::string_view NameOf(Http2Error error);

// What a stream sends next. Any part may be empty, but the first output has the head.
struct Http2Output {
  Http2Fields head;
  NoncontiguousBuffer data;
  Http2Fields trailers;  // Only with `last`.
  bool last = false;
};

// A request and its response. A subclass says what they mean. Its hooks run on the strand.
class Http2Stream : public RefCounted<Http2Stream> {
 public:
  virtual ~Http2Stream() = default;

  // Whether a writer that can wait should send more now. After a false, OnRoom is called.
  bool HasRoom();

  // For the strand. A newer stream has a higher one.
  int32_t id() const { return id_; }
  // For the strand, on a server: whether the response has begun.
  bool answered() const { return answered_; }

 protected:
  virtual void OnField(std::string_view name, std::string_view value) = 0;
  // Ends a head, or trailers. If it was too large, some of its fields were left out.
  virtual void OnFieldsEnd(bool too_large) = 0;
  virtual void OnData(NoncontiguousBuffer data) = 0;
  // The peer's direction is complete.
  virtual void OnEnd() = 0;
  // The last hook, unless the connection closes first.
  virtual void OnClosed(Http2Error error) = 0;
  // While it is false, the peer gets no more window. See Http2Session::ResumeReceiving.
  virtual bool WantsData() { return true; }
  virtual void OnRoom() {}
  // On a client: the head is about to leave, perhaps after a long wait.
  virtual void OnLeaving(Http2Fields* /*head*/) {}
  // On a server: whether the request may never end, and so is reset once it has been answered (RFC
  // 9113, section 8.1). Any other is read to its end, as curl takes that reset for a failure.
  virtual bool IsOpenEnded() const { return false; }

 private:
  friend class Http2Session;

  // A client's request for which the server has no stream free.
  struct Waiting {
    Http2Stream* stream;
    Http2Fields head;
  };

  std::atomic<size_t> unsent_bytes_{0};
  std::atomic<bool> room_wanted_{false};
  std::atomic<bool> window_withheld_{false};

  // The strand's.
  bool closed_ = false;
  bool answered_ = false;
  bool has_last_ = false;      // Its last output has been given, and any more is dropped.
  bool output_ended_ = false;  // No more data will come, and its last frame ends the output.
  bool deferred_ = false;      // nghttp2 waits to be told of more output.
  int32_t id_ = 0;             // 0 until a client's head is submitted.
  size_t index_ = 0;           // In Http2Session::streams_.
  size_t withheld_bytes_ = 0;
  NoncontiguousBuffer output_;
  Http2Fields trailers_;
  std::optional<std::list<Waiting>::iterator> waiting_;  // Its place in Http2Session::waiting_.
};

class Http2Session : private Task {
 public:
  enum class Role : uint8_t { kServer, kClient };

  // What a server allows one connection.
  static constexpr uint32_t kMaxStreams = 1024;
  // For a block of fields, as HTTP/2 counts. It leaves room around the largest metadata.
  static constexpr uint32_t kMaxFieldBytes = 64 * 1024;

  // It must not outlive `connection`, whose strand must call Flush after each poke.
  Http2Session(Connection& connection, Role role);
  virtual ~Http2Session();

  // Any thread may call these, and none waits. Once the stream has closed they do nothing.

  // On a client, the first output opens the stream, as soon as the server allows one more.
  void Send(Http2Stream& stream, Http2Output&& output);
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

  // Takes all of `input`, once that has the peer's first frame. After a failure only Flush may be
  // called, which tells the peer.
  Status Receive(NoncontiguousBuffer& input);
  // Does what was queued. Flush does too, and writes all that flow control allows.
  void ExecuteQueue();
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
  size_t max_streams() const;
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
  struct Callbacks;
  struct DataSource;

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

  void Queue(Http2Stream& stream, Command::Kind kind, Http2Error error, Http2Output&& output);
  void Run() override;
  void SendSettings();
  bool ReceiveGreeting(NoncontiguousBuffer& input);
  void Feed(NoncontiguousBuffer& input);
  void Execute(Command& command);
  void Submit(Http2Stream& stream, Http2Output& output);
  void SubmitResponse(Http2Stream& stream, const Http2Fields& head);
  void SubmitRequest(Http2Stream& stream, Http2Fields& head);
  void SubmitTrailers(Http2Stream& stream);
  bool MustWait(size_t open_streams) const;
  bool AdmitWaiting();
  bool ResetCutShort();
  void GrantWindow(Http2Stream& stream);
  void NoteSent(Http2Stream& stream, size_t bytes);
  void Adopt(Http2Stream& stream, int32_t id);
  void Close(Http2Stream& stream, Http2Error error);
  void NoteRun(int32_t id, size_t bytes);
  bool HasResetTooMany();
  bool IsGraceful(Http2Error error) const;
  int Fail(Http2Error error, std::string why);

  Connection& connection_;
  const Role role_;
  std::atomic<size_t> unsent_bytes_{0};
  std::atomic<bool> wake_due_{false};  // This task is queued.
  SpinLock lock_;
  std::vector<Command> queue_;
  bool dropping_ = false;

  // The strand's.
  nghttp2_session* session_ = nullptr;
  bool greeted_ = false;  // The peer's first frame has been read.
  bool holds_requests_ = false;
  Leaving leaving_ = Leaving::kNo;
  std::vector<Command> batch_;
  std::vector<RefPtr<Http2Stream>> streams_;  // Those that are open or waiting.
  // Not in nghttp2's own queue, which keeps even a cancelled request until its turn comes.
  std::list<Http2Stream::Waiting> waiting_;
  std::vector<RefPtr<Http2Stream>> cut_short_;  // They are reset when they have no output left.
  NoncontiguousBuffer slice_;         // What is left of the bytes that nghttp2 is reading.
  NoncontiguousBuffer frames_;        // What it has written in this pass.
  Http2Stream* receiving_ = nullptr;  // Whose fields are arriving.
  size_t field_bytes_ = 0;
  int32_t run_id_ = 0;         // The stream whose data came last,
  size_t run_bytes_ = 0;       // and how much of it in a row.
  size_t longest_output_ = 1;  // That a stream has held. nghttp2 takes no limit of 0.
  size_t excess_resets_ = 0;
  SteadyTime resets_forgiven_at_ = ReadSteadyClock();
  Status failure_;
};

}  // namespace flare::internal
