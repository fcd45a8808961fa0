#include "flare/rpc/internal/server/message_pool.h"

#include <google/protobuf/message.h>

#include <algorithm>
#include <utility>

#include "flare/base/internal/sanitizers.h"

namespace flare::internal {
namespace {

using google::protobuf::Message;

constexpr size_t kEmptyPairBytes = 256;
// An ordinary message takes about this many times its bytes on the wire.
constexpr size_t kUsualExpansion = 8;

// The factory of any other type may not last as long as the server.
bool IsGenerated(const Message& message) {
  return message.GetReflection()->GetMessageFactory() ==
         google::protobuf::MessageFactory::generated_factory();
}

// After its first call. A request may swell when it is parsed, and a handler may reserve room that
// never reaches the wire.
[[gnu::noinline]] size_t FirstMileage(const MessagePair& pair, size_t bytes) {
  if (!IsGenerated(*pair.request) || !IsGenerated(*pair.response)) return MessagePool::kMaxMileage;
  const size_t held = pair.request->SpaceUsedLong() + pair.response->SpaceUsedLong();
  return kEmptyPairBytes + (held > kUsualExpansion * bytes ? bytes + held : bytes);
}

}  // namespace

MessagePair::~MessagePair() = default;

std::unique_ptr<MessagePair> MessagePool::Take(size_t method, const Message& request_type,
                                               const Message& response_type) {
  Shelf& shelf = shelves_.Local();
  if (method < shelf.newest.size() && shelf.newest[method]) [[likely]] {
    std::unique_ptr<MessagePair> pair(shelf.newest[method]);
    shelf.newest[method] = pair->next;
    shelf.mileage -= pair->mileage;
    return pair;
  }
  auto pair = std::make_unique<MessagePair>();
  pair->request.reset(request_type.New());
  pair->response.reset(response_type.New());
  return pair;
}

void MessagePool::Give(size_t method, std::unique_ptr<MessagePair> pair, size_t bytes) {
  if (bytes >= kMaxMileage || FLARE_INTERNAL_ASAN) return;  // ASan must see a late use.
  pair->mileage = pair->mileage == 0 ? FirstMileage(*pair, bytes) : pair->mileage + bytes;
  if (pair->mileage >= kMaxMileage) return;
  pair->request->Clear();
  pair->response->Clear();

  Shelf& shelf = shelves_.Local();
  if (shelf.mileage + pair->mileage > kMaxMileagePerThread) [[unlikely]]
    shelf.Empty();
  if (method >= shelf.newest.size()) [[unlikely]]
    shelf.newest.resize(method + 1);
  shelf.mileage += pair->mileage;
  pair->next = shelf.newest[method];
  shelf.newest[method] = pair.release();
}

void MessagePool::Shelf::Empty() {
  for (MessagePair*& pair : newest) {
    while (pair) delete std::exchange(pair, pair->next);
  }
  mileage = 0;
}

}  // namespace flare::internal
