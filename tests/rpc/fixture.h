// What tests of servers and channels run on.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>

#include "flare/init.h"
#include "flare/rpc/server.h"
#include "tests/rpc/probe.flare.pb.h"
#include "tests/support/raw_peer.h"

namespace flare::test {

Note NoteOf(std::string text);

Runtime::Options WithWorkers(int workers, int group_size = 0);

// Both methods echo, until a test gives them something else to do.
class ProbeService : public SyncProbe {
 public:
  using Handler = std::function<void(const Note&, Note*, RpcServerController*)>;

  static void Echo(const Note& request, Note* response, RpcServerController* controller);

  Handler first = Echo;
  Handler second = Echo;

 private:
  void First(const Note& request, Note* response, RpcServerController* controller) override;
  void Second(const Note& request, Note* response, RpcServerController* controller) override;
};

// A server of ProbeService. Set it up, and then Start it.
class ProbeServer {
 public:
  explicit ProbeServer(Server::Options options = {});

  void Start(const Endpoint& where = EndpointFromIpv4("127.0.0.1", 0));
  std::string Uri(std::string_view scheme = "flare") const;

  ProbeService service;
  Server server;
  Endpoint address;
};

// Calls First, with a timeout that a loaded machine cannot reach.
Expected<Note, Status> CallFirst(Probe_SyncStub stub, std::string text);

// flare:// by hand, over a RawPeer.
std::string RawCall(uint64_t id, std::string_view method, std::string_view message);

struct RawReply {
  uint64_t id = 0;  // 0 if the stream ended instead.
  int status = 0;
  std::string description;
  std::string message;
  std::string attachment;
};
RawReply ReadReply(RawPeer& peer);
// One frame, whole. Empty if the stream ended instead.
std::string ReadFrame(RawPeer& peer);

}  // namespace flare::test
