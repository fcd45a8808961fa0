#pragma once

#include <string_view>

#include "flare/fiber/internal/task.h"

namespace flare::internal {

class ServerCall;

// Something that calls are dispatched to: a method of a service, or an HTTP route.
class Method {
 public:
  // `name` is how logs and metrics know it.
  explicit Method(std::string_view name) : profile_(TaskProfile::Named(name)) {}
  virtual ~Method() = default;

  // Runs the user's code on the call's fiber, and replies. If it returns or throws without having
  // replied, the call replies with its status.
  virtual void Invoke(ServerCall& call) const = 0;

  std::string_view name() const { return profile_->name(); }
  TaskProfile* profile() const { return profile_; }

 private:
  TaskProfile* const profile_;
};

}  // namespace flare::internal
