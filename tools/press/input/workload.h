#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "flare/rpc/rpc_channel.h"
#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

// How a call went wrong. Failures are counted by cause, so it must not vary from call to call.
struct Fault {
  std::string cause;
  std::string detail;
};

// Hears of a stream's messages as they pass. Its two functions may run at the same time.
class MessageLog {
 public:
  virtual void NoteSent() = 0;
  virtual void NoteReceived() = 0;

 protected:
  ~MessageLog() = default;
};

// Makes one call at a time, on one fiber, and owns all that a call needs.
class Caller {
 public:
  virtual ~Caller() = default;

  // Chooses the next call. Returns its index in the workload's Methods.
  virtual size_t Choose() { return 0; }
  // Makes it, and returns when it has ended.
  virtual std::optional<Fault> Call(MessageLog& log) = 0;

 protected:
  explicit Caller(const Settings& settings);

  static Fault FaultOf(const Status& failure);

  RpcClientController controller_;  // Has the timeout and the attachment.
};

// The calls that press is to make. Thread-safe.
class Workload {
 public:
  virtual ~Workload() = default;

  // Without headers, which may hold credentials.
  virtual std::string Describe() const = 0;
  // The names by which the calls are counted.
  virtual std::vector<std::string> Methods() const { return {Describe()}; }
  virtual bool UsesSeed() const { return false; }

  // The workload and `channel` must outlive the caller.
  virtual std::unique_ptr<Caller> NewCaller(RpcChannel& channel,
                                            const Settings& settings) const = 0;
};

// What the user may add to calls of any kind.
struct CallExtras {
  std::vector<std::string> headers = {};       // Each "Name: value".
  std::vector<std::string> expectations = {};  // As Expectation::Parse takes them.
  uint32_t seed = 0;
};

// Calls the example's echo service, and checks that the body and the attachment come back. It sends
// `body`, unless the settings have a body_size: then each call's body starts differently, so that
// a reply to another call does not pass.
Expected<std::unique_ptr<Workload>> NewEchoWorkload(const std::string& body,
                                                    const CallExtras& extras = {});

// The text that bodies and attachments of a given size are made of.
std::string Filler(size_t bytes);

}  // namespace flare::press
