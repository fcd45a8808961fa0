#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "flare/rpc/rpc_channel.h"
#include "tools/press/report/result.pb.h"

namespace flare::press {

// How a call went wrong. Failures are counted by cause, so it must not vary from call to call.
struct Fault {
  std::string cause;
  std::string detail;
};

// Makes one call at a time, on one fiber. It owns all that a call needs, so a call that succeeds
// allocates nothing here.
class Caller {
 public:
  virtual ~Caller() = default;

  // Returns when the call has ended.
  virtual std::optional<Fault> Call() = 0;

 protected:
  explicit Caller(const Settings& settings);

  // For a call that the controller says has failed.
  Fault ControllerFault() const;

  RpcClientController controller_;  // Has the timeout and the attachment.
};

// The calls that press is to make. Thread-safe.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual std::string Describe() const = 0;

  // The workload and `channel` must outlive the caller.
  virtual std::unique_ptr<Caller> NewCaller(RpcChannel& channel,
                                            const Settings& settings) const = 0;
};

// Calls the example's echo service, and checks that the body and the attachment come back. It sends
// `body`, unless the settings have a body_size: then each call's body starts differently, so that
// a reply to another call does not pass.
std::unique_ptr<Workload> NewEchoWorkload(std::string body);

// The text that bodies and attachments of a given size are made of.
std::string Filler(size_t bytes);

}  // namespace flare::press
