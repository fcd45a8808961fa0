#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

namespace flare::internal {

template <class Signature>
class Function;

// Like std::function, but move-only, so it can hold a callable that is. A callable of up to three
// pointers is stored without allocating. An empty Function, such as a moved-from one, must not be
// called.
template <class R, class... Args>
class Function<R(Args...)> {
  template <class F>
  static constexpr bool kCanHold = std::conjunction_v<std::negation<std::is_same<F, Function>>,
                                                      std::negation<std::is_member_pointer<F>>,
                                                      std::is_invocable_r<R, F&, Args...>>;

 public:
  Function() = default;
  Function(std::nullptr_t) {}

  template <class F, class = std::enable_if_t<kCanHold<std::decay_t<F>>>>
  Function(F&& callable) {
    using Stored = std::decay_t<F>;
    if constexpr (std::is_pointer_v<std::remove_reference_t<F>>) {
      if (!callable) return;
    }
    if constexpr (kFitsInline<Stored>) {
      new (storage_) Stored(std::forward<F>(callable));
    } else {
      new (storage_) Stored*(new Stored(std::forward<F>(callable)));
    }
    operations_ = &kOperations<Stored>;
  }

  Function(Function&& other) noexcept { TakeFrom(other); }
  Function& operator=(Function&& other) noexcept {
    Function taken(std::move(other));  // The old callable may be what owns `other`.
    Clear();
    TakeFrom(taken);
    return *this;
  }
  ~Function() { Clear(); }

  explicit operator bool() const { return operations_ != nullptr; }

  R operator()(Args... args) const {
    return operations_->invoke(storage_, std::forward<Args>(args)...);
  }

 private:
  static constexpr size_t kInlineBytes = 3 * sizeof(void*);

  template <class F>
  static constexpr bool kFitsInline = std::is_nothrow_move_constructible_v<F> &&
                                      (sizeof(F) <= kInlineBytes) && (alignof(F) <= alignof(void*));

  struct Operations {
    R (*invoke)(void* storage, Args&&... args);
    void (*relocate)(void* from, void* to);  // Null if copying the bytes does it.
    void (*destroy)(void* storage);          // Null if there is nothing to do.
  };

  template <class F>
  static F* Target(void* storage) {
    if constexpr (kFitsInline<F>) {
      return std::launder(static_cast<F*>(storage));
    } else {
      return *static_cast<F**>(storage);
    }
  }

  template <class F>
  static R Invoke(void* storage, Args&&... args) {
    return static_cast<R>((*Target<F>(storage))(std::forward<Args>(args)...));
  }

  template <class F>
  static constexpr Operations MakeOperations() {
    if constexpr (!kFitsInline<F>) {
      return {Invoke<F>, nullptr, [](void* storage) { delete Target<F>(storage); }};
    } else if constexpr (std::is_trivially_copyable_v<F>) {
      return {Invoke<F>, nullptr, nullptr};
    } else {
      return {Invoke<F>,
              [](void* from, void* to) {
                new (to) F(std::move(*Target<F>(from)));
                Target<F>(from)->~F();
              },
              [](void* storage) { Target<F>(storage)->~F(); }};
    }
  }

  template <class F>
  static constexpr Operations kOperations = MakeOperations<F>();

  void TakeFrom(Function& other) {
    operations_ = std::exchange(other.operations_, nullptr);
    if (operations_ && operations_->relocate) {
      operations_->relocate(other.storage_, storage_);
    } else {
      std::memcpy(storage_, other.storage_, kInlineBytes);
    }
  }

  void Clear() {
    const Operations* operations = std::exchange(operations_, nullptr);
    if (operations && operations->destroy) operations->destroy(storage_);
  }

  const Operations* operations_ = nullptr;
  alignas(void*) mutable std::byte storage_[kInlineBytes] = {};
};

}  // namespace flare::internal
