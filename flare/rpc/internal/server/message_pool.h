// The requests and responses of unary calls, used again. Making and destroying a message is a third
// of a call with nested records, and one that has been cleared keeps its strings and its elements.
//
// That is also the danger: a message keeps the most that each of its fields has ever held, and
// protobuf cannot say how much that is. But it cannot exceed what its contents took when they were
// new. So a pair is measured by its *mileage*, the bytes that it has carried in all its life. It is
// destroyed at 256 KiB, and a thread destroys all that it keeps when theirs add up to 1 MiB.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "flare/base/internal/per_thread.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare::internal {

struct MessagePair {
  ~MessagePair();

  std::unique_ptr<google::protobuf::Message> request;
  std::unique_ptr<google::protobuf::Message> response;
  size_t mileage = 0;
  MessagePair* next = nullptr;
};

// One for each server. Thread-safe, and shares nothing between threads.
class MessagePool {
 public:
  static constexpr size_t kMaxMileage = size_t{256} * 1024;
  static constexpr size_t kMaxMileagePerThread = size_t{1} << 20;

  // Empty messages of these types. `method` is a small number that always comes with the same ones.
  std::unique_ptr<MessagePair> Take(size_t method, const google::protobuf::Message& request_type,
                                    const google::protobuf::Message& response_type);
  // Any thread may give a pair back. `bytes` is what both messages took on the wire, and what
  // parsing is known to have added to that.
  void Give(size_t method, std::unique_ptr<MessagePair> pair, size_t bytes);

 private:
  struct Shelf {
    ~Shelf() { Empty(); }
    void Empty();

    std::vector<MessagePair*> newest;  // By method.
    size_t mileage = 0;
  };

  PerThread<Shelf> shelves_;
};

}  // namespace flare::internal
