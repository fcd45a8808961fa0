// The seam between a protocol and everything else. A protocol is a pair of codecs: bytes to calls
// and replies to bytes on the server, and the reverse on the client. Admission, deadlines and
// dispatch are on the other side of the seam, and are the same for all. docs/design/protocols.md
// has an example.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

struct Attempt;
class ClientConnection;
struct ClientRequest;
class OpenSpan;
class ServerConnection;
class StreamCodec;

// One for each connection. It runs on the connection's strand, so it must not wait. Replies are
// written by the codec's subclass of ServerCall.
class ServerCodec {
 public:
  virtual ~ServerCodec() = default;

  // Cuts the complete requests from `input`, and hands each to ServerConnection::Dispatch. A
  // failure says that the stream cannot go on: calls in flight are answered, and the connection
  // closes.
  virtual Status Decode(NoncontiguousBuffer& input) = 0;

  // See Connection::WantsInput.
  virtual bool WantsInput() { return true; }

  // How much of an unfinished request it has taken out of `input`. Not 0 if it has taken any.
  virtual size_t partial_bytes() const { return 0; }
  // No more input will be offered, so that may be freed.
  virtual void DropPartialRequest() {}
  // Memory is short. Refuses one unfinished request, if the connection can go on without it.
  virtual bool RefusePartialRequest() { return false; }
  // The same, but the connection always keeps one. Unless `any`, it refuses only what can be
  // retried and holds some of its body.
  virtual bool RefuseSurplusRequest(bool /*any*/) { return false; }

  // The bytes of replies that it has yet to give to the connection, which charges for them. It has
  // the strand run when they have grown large, and resumes reading when they fall.
  virtual size_t parked_bytes() const { return 0; }
  // The connection has closed, so those may be freed.
  virtual void DropParkedReplies() {}

  // Whether clients end their input while they still wait for replies. If not, one that does has
  // gone.
  virtual bool ClientsHalfClose() const { return false; }

  // For a codec that writes from the strand. EndTurn follows each turn, and writes what it can.
  // Finish is asked before the connection closes, when no call is left; it may say no while it has
  // output, unless `hurry`.
  virtual void EndTurn() {}
  virtual bool Finish(bool /*hurry*/) { return true; }

  // Tells the peer to start no more calls on this connection. Returns false, and sends nothing, if
  // the peer is not known to understand that.
  virtual bool SendGoAway() { return false; }
  // Asked about the call that is being dispatched while the server stops. It is served if the codec
  // itself ends the flow of new calls soon after: proxies and stock clients do not retry a refusal.
  virtual bool ServesWhileLeaving() const { return false; }
};

// One for each connection. Decoding runs on the connection's strand.
class ClientCodec {
 public:
  virtual ~ClientCodec() = default;

  // Writes the request, on the caller's fiber; others may be sending too. A failure says that this
  // protocol cannot carry it. A closed connection is no failure: that ends the call by itself.
  virtual Status Send(const Attempt& attempt) = 0;

  // Cuts the complete replies from `input`. For each it claims the attempt from the connection,
  // fills it in and wakes it. A failure closes the connection.
  virtual Status Decode(NoncontiguousBuffer& input) = 0;

  // Where replies come by id: tells the server, if the protocol can, that nobody waits for that
  // one any more. Any thread may call it, and it must not wait.
  virtual void SendCancel(uint64_t /*id*/) {}
  // The same, for one whose deadline has passed, which the server knows without being told.
  virtual void OnTimedOut(uint64_t /*id*/) {}

  // Follows each turn of the strand, once the connection is established.
  virtual void EndTurn() {}
  // The time given to ClientConnection::SetCodecAlarm has come. EndTurn follows.
  virtual void OnAlarm() {}

  // The bytes of requests that it has yet to give to the connection. They count as unsent, so Send
  // needs no bound of its own. Any thread may ask, for each call, and it must take no lock.
  virtual size_t parked_bytes() const { return 0; }

  // The protocol's part in the stream that the connection lists under the id of `attempt`, which
  // outlives it. Decode gives that stream its messages and its end. A failure says
  // that this protocol cannot carry it.
  virtual Expected<std::unique_ptr<StreamCodec>, Status> OpenStream(const Attempt& attempt);

  // The server has finished sending, and the connection is about to close.
  virtual void OnEndOfInput() {}
  // The connection has closed, and is about to fail the calls that are left. This may first end
  // those whose requests it has kept back, which are safe to retry.
  virtual void OnClosed() {}
};

// How a client tells which request a reply answers.
enum class Replies : uint8_t {
  kById,        // It repeats the request's id. Calls share a connection.
  kInOrder,     // It answers the oldest that has none. Calls share a connection.
  kOneAtATime,  // There is only one: each call in flight has a connection to itself.
  // kOneAtATime, until the codec has proof that its peer can do kById, and calls
  // ClientConnection::AllowSharing. Its Send is also given requests of the kind kProbeRequests.
  kByIdOnceProven,
};

// Stands, by its address, for a subclass of ClientRequest. Its strings are for error messages.
struct RequestKind {
  std::string_view name;
  std::string_view example;  // A protocol that carries it.
  // Names the span of a call that has ended, and gives it attributes. Null: as for a method.
  void (*describe)(const ClientRequest& request, OpenSpan& span) = nullptr;
};

inline constexpr RequestKind kMethodRequests = {.name = "protobuf calls", .example = "http+pb"};
// A bare ClientRequest, for which a codec sends whatever gets that proof, or a refusal, at once.
inline constexpr RequestKind kProbeRequests = {.name = "probes", .example = "http+pb"};

// Below the minute that many servers and load balancers wait.
inline constexpr std::chrono::seconds kUsualIdleTimeout{45};

struct Protocol {
  enum class Match : uint8_t { kNo, kYes, kNeedMore };
  static constexpr size_t kDetectionBytes = 24;

  // The scheme of its URIs.
  std::string_view name;
  // How the client encodes messages.
  Encoding encoding;
  Replies replies;

  // Judges the first bytes of a connection. It must decide once it has kDetectionBytes. Null if
  // the protocol has no server.
  Match (*detect)(std::string_view prefix);
  std::unique_ptr<ServerCodec> (*new_server_codec)(ServerConnection& connection);
  // Null if it has no client.
  std::unique_ptr<ClientCodec> (*new_client_codec)(ClientConnection& connection);

  // The requests that its client codec is given. The channel fails all others.
  const RequestKind* kind = &kMethodRequests;
  // Whether it has flow control for each stream. If not, each gets a connection of its own.
  bool streams_share_connections = false;
  // What its clients offer by ALPN, as TlsContext takes it.
  std::string_view alpn = {};
  // Another, whose codec serves this one's requests too, on the connections that begin like it.
  const Protocol* tried_first = nullptr;
  // How long its clients keep a connection without calls, unless they or the server say otherwise.
  Duration idle_timeout = kUsualIdleTimeout;
};

// In the order in which they are tried. They lie on the other side of the seam, in rpc/protocol.
std::vector<Protocol> BuiltinProtocols();

// Adds a protocol for the servers and channels that are set up afterwards. It is tried before those
// that are there, so its `detect` must decline their bytes. Its strings must last as long as the
// process. False if the name is taken. Thread-safe, and needs no runtime.
bool RegisterProtocol(const Protocol& protocol);

// In the order in which a server tries them, unless it names its own. They last as long as the
// process.
std::vector<const Protocol*> AllProtocols();

// A failure lists the names that there are.
Expected<const Protocol*, Status> FindProtocol(std::string_view name);

// The first of `spoken` that `input` begins like. Null if it is too short to tell.
Expected<const Protocol*, Status> DetectProtocol(const NoncontiguousBuffer& input,
                                                 std::span<const Protocol* const> spoken);

// For a protocol whose connections begin with `magic`.
Protocol::Match MatchMagic(std::string_view prefix, std::string_view magic);

}  // namespace flare::internal
