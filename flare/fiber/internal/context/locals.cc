#include "flare/fiber/internal/context/locals.h"

#include <pthread.h>

#include <atomic>

#include "flare/base/internal/spin_lock.h"
#include "flare/base/internal/thread_local.h"
#include "flare/base/logging.h"

namespace flare::internal {

FLARE_INTERNAL_OPAQUE uint64_t NewUniqueId() {
  alignas(kCacheLineBytes) static constinit std::atomic<uint64_t> next_block{kIdsPerBlock};
  static constinit thread_local uint64_t next = 0;
  if (next % kIdsPerBlock == 0)
    next = next_block.fetch_add(kIdsPerBlock, std::memory_order_relaxed);
  return next++;
}

uint64_t LocalKey::Assign() {
  uint64_t existing = 0;
  const uint64_t key = NewUniqueId();
  return key_.compare_exchange_strong(existing, key, std::memory_order_relaxed) ? key : existing;
}

LocalValues::Node* LocalValues::Insert(uint64_t key, std::unique_ptr<Node> node) {
  node->key = key;
  node->next = head_.load(std::memory_order_acquire);
  do {
    if (Node* winner = Find(node->next, key)) return winner;
  } while (!head_.compare_exchange_weak(node->next, node.get(), std::memory_order_acq_rel));
  return node.release();
}

void LocalValues::Clear() {
  while (Node* node = head_.load(std::memory_order_relaxed)) {
    head_.store(node->next, std::memory_order_relaxed);
    delete node;
  }
}

FiberLocals& FiberLocals::Current() {
  FiberContext* fiber = CurrentFiber();
  if (!fiber) return OfThisThread();
  if (!fiber->locals) fiber->locals = new FiberLocals;
  return static_cast<FiberLocals&>(*fiber->locals);
}

// A pthread key and not a thread_local, so that the destructors of thread_locals can use it too.
pthread_key_t FiberLocals::ThreadKey() {
  static const pthread_key_t key = [] {
    const auto destroy = [](void* value) {
      const std::unique_ptr<FiberLocals> locals(static_cast<FiberLocals*>(value));
      pthread_setspecific(key, value);
      locals->Clear();
      pthread_setspecific(key, nullptr);
    };
    pthread_key_t created{};
    FLARE_CHECK_EQ(pthread_key_create(&created, destroy), 0, "out of pthread keys");
    return created;
  }();
  return key;
}

FiberLocals* FiberLocals::OfThisThreadIfAny() {
  return static_cast<FiberLocals*>(pthread_getspecific(ThreadKey()));
}

FiberLocals& FiberLocals::OfThisThread() {
  FiberLocals* locals = OfThisThreadIfAny();
  if (!locals) {
    locals = new FiberLocals;
    FLARE_CHECK_EQ(pthread_setspecific(ThreadKey(), locals), 0, "out of memory");
  }
  return *locals;
}

Execution& FiberLocals::execution() {
  if (!execution_) execution_ = MakeRef<Execution>();
  return execution_->root();
}

Execution& FiberLocals::ShareExecution() {
  Execution& shared = execution();
  const FiberContext* fiber = CurrentFiber();
  if (fiber && fiber->call && !shared.scope) shared.scope = RefPtr(&fiber->call->scope());
  return *execution_;
}

// A fiber that has no execution yet shares none, so its first serves as the branch.
LocalValues& FiberLocals::BeginBranch() {
  auto branch = MakeRef<Execution>();
  if (execution_) branch->trunk = RefPtr(&execution_->root());
  execution_ = std::move(branch);
  return execution_->values;
}

void FiberLocals::Clear() {
  while (!values_.empty() || execution_) {
    values_.Clear();
    const RefPtr<Execution> leaving = std::move(execution_);
  }
}

void FiberLocals::Release() {
  Clear();
  CurrentFiber()->locals = nullptr;
  delete this;
}

}  // namespace flare::internal
