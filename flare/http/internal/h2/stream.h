#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <vector>

#include "flare/base/buffer.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/http/internal/h2/fields.h"
#include "flare/http/internal/h2/frame.h"
#include "flare/http/internal/h2/message_rules.h"

namespace flare::internal {

// What a stream sends next. Any part may be empty, but the first output has the head.
struct Http2Output {
  Http2Fields head;
  NoncontiguousBuffer data;
  Http2Fields trailers;  // Only with `last`.
  bool last = false;
};

// A request and its response. A subclass says what they mean. Its hooks run on the strand.
class Http2Stream : public RefCounted<Http2Stream> {
 public:
  virtual ~Http2Stream() = default;

  // Whether a writer that can wait should send more now. After a false, OnRoom is called.
  bool HasRoom();

  // For the strand. A newer stream has a higher one.
  uint32_t id() const { return id_; }
  // For the strand, on a server: whether the response has begun.
  bool answered() const { return answered_; }

 protected:
  virtual void OnField(std::string_view name, std::string_view value) = 0;
  // Ends a head, or trailers. If it was too large, some of its fields were left out.
  virtual void OnFieldsEnd(bool too_large) = 0;
  virtual void OnData(NoncontiguousBuffer data) = 0;
  // The peer's direction is complete.
  virtual void OnEnd() = 0;
  // The last hook, unless the connection closes first.
  virtual void OnClosed(Http2Error error) = 0;
  // While it is false, the peer gets no more window. See Http2Session::ResumeReceiving.
  virtual bool WantsData() { return true; }
  virtual void OnRoom() {}
  // On a client: the head is about to leave, perhaps after a long wait.
  virtual void OnLeaving(Http2Fields* /*head*/) {}
  // On a server: whether the request may never end, and so is reset once it has been answered (RFC
  // 9113, section 8.1). Any other is read to its end, as curl takes that reset for a failure.
  virtual bool IsOpenEnded() const { return false; }

 private:
  friend class Http2Session;

  // A client's request that has not left.
  struct Waiting {
    Http2Stream* stream;
    Http2Fields head;
  };

  std::atomic<size_t> unsent_bytes_{0};
  std::atomic<bool> room_wanted_{false};
  std::atomic<bool> window_withheld_{false};
  std::atomic<bool> reset_queued_{false};

  // The strand's.
  bool closed_ = false;
  bool known_to_peer_ = false;  // Or it would take a reset for a fault.
  bool answered_ = false;
  bool has_last_ = false;   // Its last output has been given, and any more is dropped.
  bool cut_short_ = false;  // It is reset when it has no output left.
  bool sent_end_ = false;
  bool received_end_ = false;
  bool has_turn_ = false;            // It is in Http2Session::turns_.
  std::optional<Http2Error> reset_;  // To be sent in its turn. Nothing more is sent or received.
  uint32_t id_ = 0;                  // 0 until a client's head has left.
  uint32_t index_ = 0;               // In Http2Session::streams_.
  uint32_t ungranted_bytes_ = 0;     // Received, and not yet given back as window.
  int64_t credit_bytes_ = 0;         // What it may send, beyond the peer's initial window.
  MessageRules rules_;
  NoncontiguousBuffer output_;
  Http2Fields trailers_;
  // Its places in those lists of the session.
  std::optional<std::list<Waiting>::iterator> waiting_;
  std::optional<std::list<Http2Stream*>::iterator> starved_;
};

// The open streams, by id. Ids only rise, so this is a sorted list, and no peer can make it slow.
class Http2StreamIndex {
 public:
  // Its id must be above all others.
  void Add(Http2Stream* stream) { entries_.push_back({stream->id(), stream}); }

  // Null if there is none.
  Http2Stream* Find(uint32_t id) {
    const auto found = Search(id);
    return found != entries_.end() && found->id == id ? found->stream : nullptr;
  }

  // It must be there. Its entry stays until half of them are empty.
  void Remove(uint32_t id) {
    Search(id)->stream = nullptr;
    for (++empty_; !entries_.empty() && !entries_.back().stream; --empty_) entries_.pop_back();
    if (2 * empty_ <= entries_.size()) return;
    std::erase_if(entries_, [](const Entry& entry) { return !entry.stream; });
    empty_ = 0;
  }

  size_t size() const { return entries_.size() - empty_; }
  Http2Stream* newest() const { return entries_.empty() ? nullptr : entries_.back().stream; }

 private:
  struct Entry {
    uint32_t id;
    Http2Stream* stream;
  };

  std::vector<Entry>::iterator Search(uint32_t id) {
    if (entries_.empty()) return entries_.end();
    // Mostly it is among the newest, which have no gaps between them.
    const size_t age = (entries_.back().id - id) / 2;
    if (age < entries_.size() && entries_.rbegin()[static_cast<ptrdiff_t>(age)].id == id) {
      return entries_.end() - 1 - static_cast<ptrdiff_t>(age);
    }
    return std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  }

  std::vector<Entry> entries_;
  size_t empty_ = 0;
};

}  // namespace flare::internal
