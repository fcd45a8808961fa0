#include "flare/base/internal/system_calls.h"

#include <system_error>

namespace flare::internal {
namespace {

constexpr SystemCalls kRealCalls;

}  // namespace

constinit std::atomic<const SystemCalls*> system_calls{&kRealCalls};

std::string ErrnoText(int error) { return std::generic_category().message(error); }

}  // namespace flare::internal
