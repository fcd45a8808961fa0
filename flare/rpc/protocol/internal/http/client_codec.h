// What the clients of HTTP/1.1 share: the reading of responses, and the limit on their size.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "flare/http/internal/h1/parser.h"
#include "flare/rpc/internal/client/client_stream.h"

namespace flare::internal {

class HttpClientCodec : public ClientCodec, protected HttpParser {
 public:
  Status Decode(NoncontiguousBuffer& input) override;
  void OnEndOfInput() final;

 protected:
  explicit HttpClientCodec(ClientConnection& connection);

  // The call or stream that the response is for, once its head is there.
  virtual uint64_t AnsweredId() { return connection_.last_id(); }
  // Ends that, with the complete response. A failure closes the connection.
  virtual Status Deliver() = 0;

  // Gives the stream what it can of body(). What is left there counts towards the limit.
  virtual void PassOn() = 0;

  // From before a stream's request is written, until the subclass is about to end that stream.
  void set_streaming(bool streaming) { streaming_.store(streaming, std::memory_order_release); }
  bool streaming() const { return streaming_.load(std::memory_order_acquire); }

  // Fails the call or stream, and no other. The rest of its response is dropped, and as that may
  // take long, new calls go to another connection.
  void Refuse(Status why);
  // Does that if a message of so many bytes is over the limit, and returns whether it did.
  bool RefuseIfTooLarge(uint64_t bytes);
  bool refused() const { return refused_; }

  void OnHeader(std::string_view name, std::string_view value) override;
  std::string DescribeResponse();
  static Status CheckCompression(CompressionAlgorithm algorithm);

  ClientConnection& connection() const { return connection_; }

 private:
  bool OnHead() final;
  bool IsInterim() const { return head().status / 100 == 1 && head().status != 101; }
  void TakePieces();
  Status Complete(bool more_follows);

  ClientConnection& connection_;
  std::atomic<bool> streaming_{false};
  bool in_pieces_ = false;
  bool refused_ = false;
};

}  // namespace flare::internal
