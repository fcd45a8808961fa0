#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace flare {

// Success, or an error's code, message and details. It is one pointer wide, and only an error
// allocates.
class Status {
 public:
  // A protobuf message that says more about an error, as google.protobuf.Any holds one.
  struct Detail {
    // The likes of "shop.OutOfStock".
    std::string_view type_name() const {
      return std::string_view(type_url).substr(type_url.rfind('/') + 1);
    }

    std::string type_url;
    std::string bytes;
  };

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

  // Attaches a protobuf message, for programs to read. Success takes none.
  template <class Message>
  Status& AddDetail(const Message& message) {
    return AddDetail(Detail{std::string("type.googleapis.com/").append(message.GetTypeName()),
                            message.SerializePartialAsString()});
  }
  Status& AddDetail(const Detail& detail);

  // The first detail that is a valid message of that type.
  template <class Message>
  std::optional<Message> GetDetail() const {
    Message message;
    for (const Detail& detail : details()) {
      if (detail.type_name() != message.GetTypeName()) continue;
      if (message.ParsePartialFromString(detail.bytes)) return message;
    }
    return std::nullopt;
  }
  // All of them, in order, until this status next changes.
  std::span<const Detail> details() const {
    return ok() ? std::span<const Detail>() : std::span<const Detail>(error_->details);
  }

  // "OK", or the likes of "error 3: no reply within 2 s".
  std::string ToString() const;

 private:
  struct Error {
    int code;
    std::string message;
    std::vector<Detail> details;
  };

  // Out of line, so that errors do not swell the code that handles success.
  static Error* Clone(const Error& error);
  static void Delete(const Error* error);

  Error* error_ = nullptr;
};

}  // namespace flare
