// The storage behind FiberLocal and ExecutionLocal. None of it exists until it is first used.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "flare/base/internal/ref_ptr.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare::internal {

// A thread takes this many consecutive ids at a time, so that threads rarely touch a shared line.
inline constexpr uint64_t kIdsPerBlock = 1 << 16;

// Never 0, and never the same twice in a process.
uint64_t NewUniqueId();

// Names one variable. Keys are never reused, so a new variable cannot find a dead one's values.
class LocalKey {
 public:
  uint64_t Get() {
    const uint64_t key = key_.load(std::memory_order_relaxed);
    return key != 0 ? key : Assign();
  }

 private:
  uint64_t Assign();

  std::atomic<uint64_t> key_{0};  // Given out on first use, so statics need no constructor.
};

// The values of one fiber or execution: few, so a list. Get is thread-safe, as nodes are only ever
// pushed at the head, with a CAS that fails if another has arrived since the search.
class LocalValues {
 public:
  LocalValues() = default;
  ~LocalValues() { Clear(); }

  // Value-initialises the T on first use.
  template <class T>
  T& Get(uint64_t key) {
    Node* node = Find(head_.load(std::memory_order_acquire), key);
    if (!node) node = Insert(key, std::make_unique<Value<T>>());
    return static_cast<Value<T>*>(node)->value;
  }

  // Null until then.
  template <class T>
  T* TryGet(uint64_t key) {
    Node* node = Find(head_.load(std::memory_order_acquire), key);
    return node ? &static_cast<Value<T>*>(node)->value : nullptr;
  }

  bool empty() const { return head_.load(std::memory_order_relaxed) == nullptr; }

  // Destroys the values, newest first, including any that their destructors add.
  void Clear();

 private:
  struct Node {
    virtual ~Node() = default;
    uint64_t key = 0;
    Node* next = nullptr;
  };

  template <class T>
  struct Value final : Node {
    T value = T();
  };

  static Node* Find(Node* node, uint64_t key) {
    while (node && node->key != key) node = node->next;
    return node;
  }

  // Returns `node`, or the one with that key that got there first.
  Node* Insert(uint64_t key, std::unique_ptr<Node> node);

  std::atomic<Node*> head_{nullptr};
};

// What a call shares with the fibers that it starts. One of those may begin a *branch*, which has
// further values for itself and for the fibers that it starts from then on.
struct Execution : RefCounted<Execution> {
  Execution& root() { return trunk ? *trunk : *this; }

  RefPtr<Execution> trunk;  // Null unless it is a branch, and never a branch itself.
  LocalValues values;
  RefPtr<CallScope> scope;  // Set by the call's own fiber, before it starts the first other one.
};

// The locals of one fiber or plain thread.
class FiberLocals final : public Locals {
 public:
  // `tether` may be null, and must outlive it.
  explicit FiberLocals(RefPtr<Execution> execution = nullptr, Tether* tether = nullptr)
      : execution_(std::move(execution)), tether_(tether) {}

  // The caller's, made on first use.
  static FiberLocals& Current();
  // Null until then.
  static FiberLocals* IfAny() {
    const FiberContext* fiber = CurrentFiber();
    return fiber ? static_cast<FiberLocals*>(fiber->locals) : OfThisThreadIfAny();
  }

  LocalValues& values() { return values_; }
  // What all fibers of the execution share, whatever their branch.
  Execution& execution();
  // The execution or its branch, for a fiber that the caller is about to start.
  Execution& ShareExecution();
  CallScope* inherited_scope() const {
    return execution_ ? execution_->root().scope.get() : nullptr;
  }
  Tether* tether() const { return tether_; }

  // Leaves the caller's branch for a new one, and returns its values, which no other fiber sees
  // yet.
  LocalValues& BeginBranch();
  // Where those are found again. Null if the caller has no execution.
  LocalValues* branch_values() { return execution_ ? &execution_->values : nullptr; }
  // The caller's branch, or its execution, to return to after a while in another branch.
  RefPtr<Execution> branch() {
    execution();
    return execution_;
  }
  void ReturnTo(RefPtr<Execution> branch) { execution_ = std::move(branch); }

  // Destroys the values and leaves the execution. That may wait, and use locals again, so this
  // object must still be the caller's current one.
  void Clear();

 private:
  static pthread_key_t ThreadKey();
  static FiberLocals* OfThisThreadIfAny();
  static FiberLocals& OfThisThread();

  void Release() override;

  LocalValues values_;
  RefPtr<Execution> execution_;
  Tether* const tether_;
};

}  // namespace flare::internal
