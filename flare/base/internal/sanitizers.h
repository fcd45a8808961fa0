// Defines FLARE_INTERNAL_ASAN and FLARE_INTERNAL_TSAN as 0 or 1, on both GCC and Clang.
#pragma once

#if defined(__has_feature)
#define FLARE_INTERNAL_HAS_FEATURE(feature) __has_feature(feature)
#else
#define FLARE_INTERNAL_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || FLARE_INTERNAL_HAS_FEATURE(address_sanitizer)
#define FLARE_INTERNAL_ASAN 1
#else
#define FLARE_INTERNAL_ASAN 0
#endif

#if defined(__SANITIZE_THREAD__) || FLARE_INTERNAL_HAS_FEATURE(thread_sanitizer)
#define FLARE_INTERNAL_TSAN 1
#else
#define FLARE_INTERNAL_TSAN 0
#endif
