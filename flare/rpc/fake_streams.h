// For tests: streams without a call behind them. A mock stub returns these, and a handler that is
// called as a function takes them.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "flare/base/status.h"
#include "flare/rpc/stream.h"

namespace flare {
namespace internal {

template <class T>
class FakeStream final : public StreamEnd {
 public:
  FakeStream(std::vector<T> unread, Status end)
      : unread_(std::move(unread)), end_(std::move(end)) {}
  explicit FakeStream(std::vector<T>* written) : written_(written) {}

  bool Read(google::protobuf::Message* message) override {
    ended_ |= next_ == unread_.size();
    if (!ended_) *static_cast<T*>(message) = std::move(unread_[next_++]);
    return !ended_;
  }
  void CloseReader() override { ended_ = true; }
  bool Write(const google::protobuf::Message* message, bool last, bool /*compressible*/) override {
    if (std::exchange(ended_, ended_ || last)) return false;
    if (message) written_->push_back(*static_cast<const T*>(message));
    return true;
  }
  Status status() override { return ended_ ? end_ : Status(); }

 private:
  std::vector<T> unread_;
  size_t next_ = 0;
  Status end_;
  std::vector<T>* written_ = nullptr;
  bool ended_ = false;
};

}  // namespace internal

// Gives `messages`, and then ends with the status `end`.
template <class T>
StreamReader<T> FakeReader(std::vector<T> messages, Status end = {}) {
  return StreamReader<T>(
      std::make_shared<internal::FakeStream<T>>(std::move(messages), std::move(end)));
}

// Appends to `written`, which must outlive it, until it is closed.
template <class T>
StreamWriter<T> FakeWriter(std::vector<T>* written) {
  return StreamWriter<T>(std::make_shared<internal::FakeStream<T>>(written));
}

}  // namespace flare
