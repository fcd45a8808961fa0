#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

namespace flare {

template <class Signature>
class Function;

// Like std::function, but move-only, so it can hold a callable that is. A callable of up to three
// pointers is stored without allocating. An empty Function, such as a moved-from one, must not be
// called.
template <class R, class... Args>
class Function<R(Args...)> {
 public:
  Function() = default;
  Function(std::nullptr_t) {}

  template <class F, class Stored = std::decay_t<F>>
  requires(!std::is_same_v<Stored, Function> && !std::is_member_pointer_v<Stored> &&
           std::is_invocable_r_v<R, Stored&, Args...>) Function(F&& callable) {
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
  static constexpr bool kFitsInline =
      sizeof(F) <= kInlineBytes &&
      alignof(F) <= alignof(void*) && std::is_nothrow_move_constructible_v<F>;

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

}  // namespace flare
