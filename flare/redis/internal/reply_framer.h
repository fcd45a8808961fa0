// Finds where replies end in a stream of RESP2, and leaves what they say to hiredis.
//
// hiredis's reader could find the ends too. But it keeps a string until that is whole, and cannot
// go on after a reply that is too deep, so one such reply would fail every call on its connection.
// This only counts: an item lowers the number that is owed by one, and an array raises it by its
// length. So it can pass over any reply, in constant memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "flare/base/buffer.h"

namespace flare::internal::resp {

class ReplyFramer {
 public:
  enum class Result : uint8_t {
    kNeedMore,
    kWhole,
    kTooLarge,   // They have ended too, but were dropped.
    kMalformed,  // It is of no more use.
  };

  // Whether it is between one group of replies and the next.
  bool idle() const { return state_ == State::kType && owed_ == 0; }

  // Begins a group of `replies`. Together they may take `max_bytes`, once they are parsed.
  void Expect(size_t replies, size_t max_bytes);

  // Takes what belongs to the group from the front of `input`. With kWhole, `group` gets all of it.
  Result Cut(NoncontiguousBuffer& input, NoncontiguousBuffer* group);

  // Whether the group has an error, at any depth.
  bool has_error() const { return has_error_; }

 private:
  enum class State : uint8_t {
    kType,
    kText,
    kTextReturn,
    kLength,
    kLengthNewline,
    kBulk,
    kBulkReturn,
    kBulkNewline,
    kMalformed,
  };

  size_t Scan(std::string_view bytes);
  State Step(char byte);
  State BeginItem(char type);
  State ExtendLength(char byte);
  State EndLength();

  State state_ = State::kType;
  uint64_t owed_ = 0;  // Items that have not begun.
  uint64_t weight_ = 0;
  size_t max_weight_ = 0;
  bool has_error_ = false;
  NoncontiguousBuffer kept_;

  // Of the current item.
  bool is_array_ = false;
  bool negative_ = false;
  uint8_t digits_ = 0;
  uint64_t length_ = 0;  // In kBulk, what is left of it.
};

}  // namespace flare::internal::resp
