#include "flare/base/status.h"

#include <new>

#include "flare/base/internal/spin_lock.h"

namespace flare {

Status::Status(int code, std::string message)
    : error_(code == 0 ? nullptr : new Error{code, std::move(message), {}}) {}

const std::string& Status::message() const {
  // Every thread reads it, so it keeps clear of the strings that this one goes on to write.
  static const auto* const kEmpty = new (std::align_val_t{internal::kCacheLineBytes}) std::string;
  return ok() ? *kEmpty : error_->message;
}

Status& Status::AddDetail(const Detail& detail) {
  if (!ok()) error_->details.push_back(detail);
  return *this;
}

std::string Status::ToString() const {
  if (ok()) return "OK";
  std::string text = "error " + std::to_string(error_->code);
  if (!error_->message.empty()) text.append(": ").append(error_->message);
  return text;
}

Status::Error* Status::Clone(const Error& error) { return new Error(error); }

void Status::Delete(const Error* error) { delete error; }

}  // namespace flare
