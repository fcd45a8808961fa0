#include "flare/redis/internal/reply_framer.h"

#include <algorithm>
#include <utility>

#include "flare/redis/reply.h"

namespace flare::internal::resp {
namespace {

constexpr uint8_t kMaxLengthDigits = 10;  // Redis's own lengths fit in 32 bits.

}  // namespace

void ReplyFramer::Expect(size_t replies, size_t max_bytes) {
  owed_ = replies;
  weight_ = 0;
  max_weight_ = max_bytes;
  has_error_ = false;
}

ReplyFramer::Result ReplyFramer::Cut(NoncontiguousBuffer& input, NoncontiguousBuffer* group) {
  size_t taken = 0;
  for (const std::string_view slice : input) {
    taken += Scan(slice);
    if (state_ == State::kMalformed) return Result::kMalformed;
    if (idle()) break;
  }
  kept_.Append(input.Cut(taken));
  weight_ += taken;
  if (weight_ > max_weight_) kept_.Clear();
  if (!idle()) return Result::kNeedMore;
  if (weight_ > max_weight_) return Result::kTooLarge;
  *group = std::move(kept_);
  return Result::kWhole;
}

// Returns how many of `bytes` belong to the group.
size_t ReplyFramer::Scan(std::string_view bytes) {
  size_t at = 0;
  while (at != bytes.size() && !idle() && state_ != State::kMalformed) {
    if (state_ == State::kBulk) {
      const size_t passed = std::min<uint64_t>(length_, bytes.size() - at);
      at += passed;
      length_ -= passed;
      if (length_ == 0) state_ = State::kBulkReturn;
    } else {
      state_ = Step(bytes[at++]);
    }
  }
  return at;
}

ReplyFramer::State ReplyFramer::Step(char byte) {
  switch (state_) {
    case State::kType:
      return BeginItem(byte);
    case State::kTextReturn:
      if (byte == '\n') return State::kType;
      [[fallthrough]];
    case State::kText:
      return byte == '\r' ? State::kTextReturn : State::kText;
    case State::kLength:
      return ExtendLength(byte);
    case State::kLengthNewline:
      return byte == '\n' ? EndLength() : State::kMalformed;
    case State::kBulkReturn:
      return byte == '\r' ? State::kBulkNewline : State::kMalformed;
    case State::kBulkNewline:
      return byte == '\n' ? State::kType : State::kMalformed;
    default:
      return State::kMalformed;
  }
}

ReplyFramer::State ReplyFramer::BeginItem(char type) {
  --owed_;
  weight_ += sizeof(redis::Reply);
  has_error_ |= type == '-';
  if (type == '+' || type == '-' || type == ':') return State::kText;
  is_array_ = type == '*';
  negative_ = false;
  length_ = digits_ = 0;
  return is_array_ || type == '$' ? State::kLength : State::kMalformed;
}

ReplyFramer::State ReplyFramer::ExtendLength(char byte) {
  if (byte == '\r' && digits_ != 0) return State::kLengthNewline;
  if (byte == '-' && digits_ == 0 && !std::exchange(negative_, true)) return State::kLength;
  if (byte < '0' || byte > '9' || ++digits_ > kMaxLengthDigits) return State::kMalformed;
  length_ = length_ * 10 + (byte - '0');
  return State::kLength;
}

ReplyFramer::State ReplyFramer::EndLength() {
  if (negative_) return length_ == 1 ? State::kType : State::kMalformed;  // -1 is nil.
  if (!is_array_) return State::kBulk;
  owed_ += length_;
  return State::kType;
}

}  // namespace flare::internal::resp
