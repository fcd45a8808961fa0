#include "flare/io/internal/input_age.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <chrono>

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kNotePeriod{5};  // Ages come out short by up to this.
constexpr size_t kMaxNotes = 256;

}  // namespace

SteadyTime InputAge::OnReadOfBacklog(int fd, size_t bytes, bool emptied, SteadyTime now) {
  read_ += bytes;
  notes_.erase(notes_.begin(), std::find_if(notes_.begin(), notes_.end(), [&](const Note& note) {
                 return note.arrived >= read_;
               }));
  const SteadyTime arrived_by = notes_.empty() ? now : notes_.front().time;
  if (emptied) {
    Forget();
  } else if (next_note_at_ == kNever) {
    next_note_at_ = now + kNotePeriod;
  } else if (now >= next_note_at_ && notes_.size() < kMaxNotes) {
    next_note_at_ = now + kNotePeriod;
    if (int unread = 0; ioctl(fd, FIONREAD, &unread) == 0) notes_.push_back({now, read_ + unread});
  }
  return arrived_by;
}

}  // namespace flare::internal
