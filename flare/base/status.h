#pragma once

#include <string>
#include <type_traits>
#include <utility>

namespace flare {

// Success, or an error's code and message. It is one pointer wide, and only an error allocates.
class Status {
 public:
  Status() = default;

  // Code 0 is success, which has no message.
  explicit Status(int code, std::string message = "");
  template <class Enum>
  requires std::is_enum_v<Enum>
  explicit Status(Enum code, std::string message = "")
      : Status(static_cast<int>(code), std::move(message)) {}

  Status(const Status& other) : error_(other.ok() ? nullptr : Clone(*other.error_)) {}
  // Leaves `other` ok.
  Status(Status&& other) noexcept : error_(std::exchange(other.error_, nullptr)) {}
  Status& operator=(Status other) noexcept {
    std::swap(error_, other.error_);
    return *this;
  }
  ~Status() {
    if (error_) Delete(error_);
  }

  [[nodiscard]] bool ok() const { return error_ == nullptr; }
  int code() const { return ok() ? 0 : error_->code; }
  const std::string& message() const;

  // "OK", or the likes of "error 3: no reply within 2 s".
  std::string ToString() const;

 private:
  struct Error {
    int code;
    std::string message;
  };

  // Out of line, so that errors do not swell the code that handles success.
  static const Error* Clone(const Error& error);
  static void Delete(const Error* error);

  const Error* error_ = nullptr;
};

}  // namespace flare
