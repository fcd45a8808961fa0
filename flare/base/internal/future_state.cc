#include "flare/base/internal/future_state.h"

#include "flare/base/future.h"
#include "flare/base/logging.h"

namespace flare::internal {

FutureCore::~FutureCore() {
  try {
    RethrowIfFailed();
  } catch (const BrokenPromise&) {  // NOLINT(bugprone-empty-catch): both sides lost interest.
  } catch (const std::exception& error) {
    FLARE_LOG_ERROR_EVERY_SECOND("a Future was dropped with an exception in it: {}", error.what());
  } catch (...) {
    FLARE_LOG_ERROR_EVERY_SECOND("a Future was dropped with an exception in it");
  }
}

void FutureCore::Subscribe(Function<void()> callback) {
  callback_ = std::move(callback);
  Stage stage = Stage::kPending;
  if (!stage_.compare_exchange_strong(stage, Stage::kSubscribed, std::memory_order_acq_rel)) {
    std::exchange(callback_, nullptr)();
  }
}

bool FutureCore::Unsubscribe() {
  Stage stage = Stage::kSubscribed;
  if (!stage_.compare_exchange_strong(stage, Stage::kPending, std::memory_order_acq_rel)) {
    return false;
  }
  callback_ = nullptr;
  return true;
}

void FutureCore::SetException(std::exception_ptr exception) {
  FLARE_CHECK(exception, "a Promise cannot fail with a null exception");
  exception_ = std::move(exception);
  Complete();
}

void FutureCore::Break() { SetException(std::make_exception_ptr(BrokenPromise())); }

void FutureCore::Complete() {
  if (stage_.exchange(Stage::kReady, std::memory_order_acq_rel) == Stage::kSubscribed) {
    std::exchange(callback_, nullptr)();
  }
}

}  // namespace flare::internal
