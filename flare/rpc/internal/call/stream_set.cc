#include "flare/rpc/internal/call/stream_set.h"

#include <utility>

namespace flare::internal {

bool StreamSet::Add(uint64_t id, std::shared_ptr<Stream> stream) {
  const SpinGuard guard(lock_);
  return streams_.insert({id, std::move(stream)}).second;
}

void StreamSet::Remove(uint64_t id) {
  lock_.lock();
  const auto removed = streams_.extract(id);  // Destroyed outside the lock.
  lock_.unlock();
}

size_t StreamSet::RemoveAborted() {
  const auto kept = All();  // So that none is destroyed under the lock.
  const SpinGuard guard(lock_);
  std::erase_if(streams_, [](const auto& entry) { return entry.second->aborted(); });
  return streams_.size();
}

std::shared_ptr<Stream> StreamSet::Find(uint64_t id) {
  const SpinGuard guard(lock_);
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Stream>> StreamSet::All() {
  std::vector<std::shared_ptr<Stream>> all;
  const SpinGuard guard(lock_);
  all.reserve(streams_.size());
  for (const auto& [id, stream] : streams_) all.push_back(stream);
  return all;
}

size_t StreamSet::size() {
  const SpinGuard guard(lock_);
  return streams_.size();
}

size_t StreamSet::UnreadBytes() {
  size_t bytes = 0;
  const SpinGuard guard(lock_);
  for (const auto& [id, stream] : streams_) bytes += stream->unread_bytes();
  return bytes;
}

void StreamSet::Deliver(const std::shared_ptr<Stream>& stream, NoncontiguousBuffer message) {
  stream->Deliver(std::move(message));
  if (stream->full() && (filled_.empty() || filled_.back().lock() != stream)) {
    filled_.push_back(stream);
  }
}

bool StreamSet::ForgetDrained() {
  std::erase_if(filled_, [](const std::weak_ptr<Stream>& entry) {
    const std::shared_ptr<Stream> stream = entry.lock();
    return !stream || !stream->full();
  });
  return filled_.empty();
}

}  // namespace flare::internal
