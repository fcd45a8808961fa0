// Carries records from any number of threads to a destination that may be slow, or stuck.
//
// Each thread adds to a list of its own, under a lock that only the spool's thread also takes. It
// needs a place for each record, and reserves several at a time from a common count, so threads
// rarely write the same cache line. Collecting a list gives back all of its places, used or not.
// So no more than `capacity` records wait, and a thread that goes quiet strands none for long.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "flare/base/chrono.h"
#include "flare/base/internal/function.h"

namespace flare::internal {

class Spool {
 public:
  struct Options {
    const char* thread_name;
    size_t capacity;                  // Of records that wait. As many again may be with Deliver.
    size_t batch;                     // About so many are delivered without delay.
    std::chrono::milliseconds delay;  // Fewer wait for at most this long.
  };

  // Runs on the spool's own thread, and may block. It gets the records that have gathered, and the
  // number that were dropped meanwhile. It is destroyed on that thread.
  using Deliver = Function<void(std::span<std::string> records, uint64_t dropped)>;

  Spool(const Options& options, Deliver deliver);
  // Closes it, and leaves a thread that has not finished to end by itself.
  ~Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  // Adds what `make` returns, which it does not call while it is full. Returns false if the record
  // is dropped. Never waits for the destination. Thread-safe.
  template <class F>
  bool Add(F make) {
    return HasRoom() && Push(make());
  }

  // Has what waits delivered, as the last delivery. Returns whether that was done by `deadline`.
  // It blocks the calling thread, and any may call it, more than once.
  bool Close(SteadyTime deadline);

 private:
  class State;

  bool HasRoom();
  bool Push(std::string record);

  const std::shared_ptr<State> state_;
};

}  // namespace flare::internal
