// What tests of whole programs run on. Inside such a program, FLARE_CHECK is the assertion.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/rpc/server.h"
#include "tests/init/parrot.flare.pb.h"

namespace flare::test {

// As a main would: exits with what Start returns, and so runs the destructors of statics.
[[noreturn]] void RunMain(std::vector<std::string> arguments,
                          const std::function<int(int, char**)>& entry);

// Runs `body` in a forked child, and waits for that. Returns its exit code, which is 0 if `body`
// returns, or 128 plus the signal that ended it. One that hangs is ended by SIGALRM.
int InChild(const std::function<void()>& body);
int AwaitChild(pid_t child);

Words WordsOf(std::string text);

// A running server whose methods echo.
class ParrotServer : private SyncParrot {
 public:
  // `before_reply` runs in each call of Say.
  explicit ParrotServer(
      std::function<void(const Words&)> before_reply = [](const Words&) {},
      const Endpoint& where = EndpointFromIpv4("127.0.0.1", 0));

  std::string Uri() const { return "flare://" + address_.ToString(); }
  const Endpoint& address() const { return address_; }

 private:
  void Say(const Words& request, Words* response, RpcServerController*) override;
  void Chat(StreamReader<Words> reader, StreamWriter<Words> writer, RpcServerController*) override;

  const std::function<void(const Words&)> before_reply_;
  Server server_;
  Endpoint address_;
};

// Checks that a call is answered with its own text.
void CheckEcho(Parrot_SyncStub stub, const std::string& text);

// Checks that every kind of call fails as one without a runtime, with `why` in its message.
void CheckRefused(RpcChannel& channel, std::string_view why);

}  // namespace flare::test
