#pragma once

namespace google::protobuf {
class ServiceDescriptor;
}  // namespace google::protobuf

namespace flare {

namespace internal {
class ServerCall;
class SyncMethod;
}  // namespace internal

// The base of every generated `SyncX`. Derive from that, not from this.
class Service {
 public:
  virtual ~Service() = default;

  virtual const google::protobuf::ServiceDescriptor* GetDescriptor() const = 0;

 private:
  friend class internal::SyncMethod;

  // Runs the method with that index in the descriptor.
  virtual void CallMethod(int method_index, internal::ServerCall& call) = 0;
};

}  // namespace flare
