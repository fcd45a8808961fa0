#include "flare/rpc/internal/call/parsed_size.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kObjectOverheadBytes = 24;  // The allocator's share, and the pointer to it.
constexpr size_t kMapNodeBytes = 32;         // Beside a key or a value that has a price of its own.
constexpr size_t kUnknownFieldBytes = 16;
constexpr size_t kMaxInlineStringBytes = 15;
constexpr int kMaxBinaryDepth = 100;  // Protobuf's.

// What the parts of a message take in memory.
class Prices {
 public:
  explicit Prices(const Message& root) : root_(root) {}

  static size_t OfString(size_t length) {
    return sizeof(std::string) + kObjectOverheadBytes +
           (length > kMaxInlineStringBytes ? length : 0);
  }

  // One that is not repeated lies within its message.
  static size_t OfNumber(const FieldDescriptor& field) {
    if (!field.is_repeated()) return 0;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        return 1;
      case FieldDescriptor::CPPTYPE_INT64:
      case FieldDescriptor::CPPTYPE_UINT64:
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return 8;
      default:
        return 4;
    }
  }

  size_t OfMessage(const Descriptor* type) {
    if (type == last_type_) return last_price_;
    size_t& price = by_type_[type];
    if (price == 0) {
      const Message* empty = type->map_key()
                                 ? nullptr
                                 : root_.GetReflection()->GetMessageFactory()->GetPrototype(type);
      price = kObjectOverheadBytes + (empty ? empty->SpaceUsedLong() : kMapNodeBytes);
    }
    last_type_ = type;
    return last_price_ = price;
  }

  // Of the largest type that can occur in `type`, or that itself.
  size_t OfLargestIn(const Descriptor* type) {
    size_t& largest = largest_in_[type];
    if (largest != 0) return largest;
    std::set<const Descriptor*> seen = {type};
    for (std::vector<const Descriptor*> todo = {type}; !todo.empty();) {
      const Descriptor* next = todo.back();
      todo.pop_back();
      largest = std::max(largest, OfMessage(next));
      for (int i = 0; i != next->field_count(); ++i) {
        const Descriptor* inner = next->field(i)->message_type();
        if (inner && seen.insert(inner).second) todo.push_back(inner);
      }
    }
    return largest;
  }

 private:
  const Message& root_;
  const Descriptor* last_type_ = nullptr;
  size_t last_price_ = 0;
  std::map<const Descriptor*, size_t> by_type_;
  std::map<const Descriptor*, size_t> largest_in_;
};

// Walks the wire format.
class BinaryScale {
 public:
  BinaryScale(const NoncontiguousBuffer& bytes, Prices& prices, size_t limit)
      : next_slice_(bytes.begin()), left_(bytes.ByteSize()), prices_(prices), limit_(limit) {}

  size_t Weigh(const Descriptor* type) {
    AddFields(type, /*end=*/0, /*depth=*/0);
    return total_;
  }

 private:
  enum WireType { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

  // Up to where `end` bytes are left, or to the end of a group. `type` is null in an unknown group.
  // Like the next two, it returns false if there is no need to go on.
  bool AddFields(const Descriptor* type, size_t end, int depth) {
    if (depth > kMaxBinaryDepth) return false;
    while (left_ > end && total_ <= limit_) {
      const auto tag = static_cast<uint32_t>(ReadVarint());
      if ((tag & 7) == kGroupEnd) return true;
      if (!AddField(FindField(type, static_cast<int>(tag >> 3)), tag & 7, end, depth)) return false;
    }
    return total_ <= limit_;
  }

  // A field whose wire type is not its own is kept as an unknown one.
  bool AddField(const FieldDescriptor* field, uint32_t wire_type, size_t end, int depth) {
    if (wire_type == kDelimited) return AddDelimited(field, depth);
    if (wire_type == kGroupStart) {
      const bool known = field && field->type() == FieldDescriptor::TYPE_GROUP;
      total_ += known ? prices_.OfMessage(field->message_type())
                      : kUnknownFieldBytes + Prices::OfString(0);
      return AddFields(known ? field->message_type() : nullptr, end, depth + 1);
    }
    if (wire_type > kFixed32) return false;
    total_ +=
        field && WireTypeOf(*field) == wire_type ? Prices::OfNumber(*field) : kUnknownFieldBytes;
    wire_type == kVarint ? void(ReadVarint()) : Skip(wire_type == kFixed64 ? 8 : 4, [](auto) {});
    return true;
  }

  bool AddDelimited(const FieldDescriptor* field, int depth) {
    const uint64_t length = ReadVarint();
    if (field && field->type() == FieldDescriptor::TYPE_MESSAGE) {
      // A parser fills a message in before it finds that its bytes are cut short.
      total_ += prices_.OfMessage(field->message_type());
      return AddFields(field->message_type(), left_ - std::min<uint64_t>(length, left_), depth + 1);
    }
    const size_t bytes = std::min<uint64_t>(length, left_);
    if (field && field->is_packable() && WireTypeOf(*field) == kVarint) {
      Skip(bytes, [&](std::string_view run) {
        const auto ends_number = [](char byte) { return (byte & 0x80) == 0; };
        total_ += Prices::OfNumber(*field) * std::count_if(run.begin(), run.end(), ends_number);
      });
    } else {
      const bool known = field && (field->is_packable() || WireTypeOf(*field) == kDelimited);
      total_ += Prices::OfString(bytes) + (known ? 0 : kUnknownFieldBytes);
      Skip(bytes, [](auto) {});
    }
    return true;
  }

  static const FieldDescriptor* FindField(const Descriptor* type, int number) {
    if (!type) return nullptr;
    const FieldDescriptor* field = type->FindFieldByNumber(number);
    if (field || !type->IsExtensionNumber(number)) return field;
    return type->file()->pool()->FindExtensionByNumber(type, number);
  }

  static uint32_t WireTypeOf(const FieldDescriptor& field) {
    switch (field.type()) {
      case FieldDescriptor::TYPE_STRING:
      case FieldDescriptor::TYPE_BYTES:
      case FieldDescriptor::TYPE_MESSAGE:
        return kDelimited;
      case FieldDescriptor::TYPE_GROUP:
        return kGroupStart;
      case FieldDescriptor::TYPE_DOUBLE:
      case FieldDescriptor::TYPE_FIXED64:
      case FieldDescriptor::TYPE_SFIXED64:
        return kFixed64;
      case FieldDescriptor::TYPE_FLOAT:
      case FieldDescriptor::TYPE_FIXED32:
      case FieldDescriptor::TYPE_SFIXED32:
        return kFixed32;
      default:
        return kVarint;
    }
  }

  // Some bytes must be left.
  void Refill() {
    for (; at_ == slice_end_; ++next_slice_) {
      at_ = next_slice_->data();
      slice_end_ = at_ + next_slice_->size();
    }
  }

  uint64_t ReadVarint() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && left_ != 0; shift += 7) {
      Refill();
      --left_;
      const auto byte = static_cast<uint8_t>(*at_++);
      number |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return number;
  }

  void Skip(size_t bytes, auto visit) {
    bytes = std::min(bytes, left_);
    left_ -= bytes;
    while (bytes != 0) {
      Refill();
      const size_t run = std::min<size_t>(bytes, slice_end_ - at_);
      visit(std::string_view(at_, run));
      at_ += run;
      bytes -= run;
    }
  }

  const BufferSlice* next_slice_;
  const char* at_ = nullptr;
  const char* slice_end_ = nullptr;
  size_t left_;
  Prices& prices_;
  const size_t limit_;
  size_t total_ = 0;
};

// Walks JSON or the text format. In both, a word or a string is a field's name if a colon or an
// opening bracket follows, and otherwise a value. Where it cannot tell the field, as in a Struct or
// an Any, each value is taken for the largest message that could be there.
class TextScale {
 public:
  TextScale(bool is_json, Prices& prices) : is_json_(is_json), prices_(prices) {}

  size_t Weigh(const NoncontiguousBuffer& bytes, const Descriptor* type, size_t limit) {
    levels_.push_back({.type = type});
    for (const BufferSlice& slice : bytes) {
      for (const char c : std::string_view(slice.data(), slice.size())) {
        closer_ != 0 ? ReadQuoted(c) : Read(c);
        if (total_ > limit || levels_.size() > kMaxTextNesting + 1) return total_;
      }
    }
    TakeValue();
    return total_;
  }

 private:
  static constexpr size_t kMaxNameBytes = 256;

  struct Level {
    const Descriptor* type;
    bool lost = false;  // It is somewhere below `type`.
    const FieldDescriptor* field = nullptr;
  };

  // In a string or a comment.
  void ReadQuoted(char c) {
    const bool ends = (c == closer_ && !escaped_) || (c == '\n' && !is_json_);
    escaped_ = c == '\\' && !escaped_ && closer_ != '\n';
    if (!ends && closer_ != '\n') Extend(c);
    if (ends) closer_ = 0;
  }

  void Read(char c) {
    const bool was_in_word = std::exchange(in_bare_word_, false);
    switch (c) {
      case '"':
      case '\'':
        closer_ = c;
        return BeginWord();
      case '#':
        closer_ = '\n';
        return;
      case ':':
        return TakeName();
      case '{':
      case '<':
      case '[':
        TakeName();
        return Open(/*is_list=*/c == '[');
      case '}':
      case '>':
      case ']':
        TakeValue();
        if (c != ']' && levels_.size() > 1) levels_.pop_back();
        if (c == ']' && !is_json_) levels_.back().field = nullptr;  // It may name an extension.
        return;
      case ',':
      case ';':
        return TakeValue();
      default:
        if (static_cast<unsigned char>(c) <= ' ') return;
        if (!was_in_word) BeginWord();
        in_bare_word_ = true;
        return Extend(c);
    }
  }

  void BeginWord() {
    TakeValue();
    has_word_ = true;
    word_.clear();
    word_bytes_ = word_parts_ = 0;
  }

  void Extend(char c) {
    if (++word_bytes_ <= kMaxNameBytes) word_.push_back(c);
    word_parts_ += c == ',' || c == '\\';  // An escape may stand for a comma.
  }

  void TakeName() {
    if (!std::exchange(has_word_, false)) return;
    Level& level = levels_.back();
    const bool is_key = is_json_ && !level.lost && level.type->map_key();
    level.field = is_key ? level.type->map_value() : level.lost ? nullptr : FindField(*level.type);
    if (is_key || !level.field) total_ += kMapNodeBytes + Prices::OfString(word_bytes_);
  }

  const FieldDescriptor* FindField(const Descriptor& type) const {
    const FieldDescriptor* field = is_json_ ? type.FindFieldByCamelcaseName(word_) : nullptr;
    if (field && field->json_name() == word_) return field;
    for (int i = 0; is_json_ && i != type.field_count(); ++i) {
      if (type.field(i)->json_name() == word_) return type.field(i);
    }
    return type.FindFieldByName(word_);
  }

  void TakeValue() {
    if (!std::exchange(has_word_, false)) return;
    const Level& level = levels_.back();
    if (!level.field || level.field->message_type()) {  // JSON has scalars for some messages.
      total_ += PriceOfMessage() + word_bytes_;
      if (MayBeFieldMask(level)) total_ += word_parts_ * Prices::OfString(0);
    } else if (level.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      total_ += Prices::OfString(word_bytes_);
    } else {
      total_ += Prices::OfNumber(*level.field);
    }
  }

  // A Struct, in which long texts are common, holds none.
  bool MayBeFieldMask(const Level& level) const {
    const Descriptor* type = level.field ? level.field->message_type() : level.type;
    const Descriptor::WellKnownType kind = type->well_known_type();
    return is_json_ && (kind == Descriptor::WELLKNOWNTYPE_FIELDMASK ||
                        (!level.field && kind == Descriptor::WELLKNOWNTYPE_UNSPECIFIED));
  }

  // In JSON, the keys of such a type are not the names of its fields.
  bool HasOwnSyntax(const Descriptor& type) const {
    return is_json_ && type.well_known_type() != Descriptor::WELLKNOWNTYPE_UNSPECIFIED;
  }

  // A list has a price because a google.protobuf.ListValue looks like one.
  void Open(bool is_list) {
    if (is_json_ && !is_list && std::exchange(at_root_, false) &&
        !HasOwnSyntax(*levels_.back().type)) {
      return;
    }
    const Level level = levels_.back();
    const Descriptor* inner = level.field ? level.field->message_type() : nullptr;
    if (!is_list || inner || !level.field) total_ += PriceOfMessage();
    if (is_list) return;
    levels_.push_back({.type = inner ? inner : level.type, .lost = !inner || HasOwnSyntax(*inner)});
  }

  size_t PriceOfMessage() {
    const Level& level = levels_.back();
    const Descriptor* type = level.field ? level.field->message_type() : nullptr;
    return type ? prices_.OfMessage(type) : prices_.OfLargestIn(level.type);
  }

  const bool is_json_;
  Prices& prices_;
  std::vector<Level> levels_;
  std::string word_;  // The beginning of the last word or string.
  size_t word_bytes_ = 0;
  size_t word_parts_ = 0;  // Beyond the first, if it is the JSON of a FieldMask.
  bool has_word_ = false;  // It has yet to be taken for a name or a value.
  bool in_bare_word_ = false;
  bool escaped_ = false;
  bool at_root_ = true;
  char closer_ = 0;  // What ends the string or comment that it is in.
  size_t total_ = 0;
};

}  // namespace

size_t EstimateParsedSize(const NoncontiguousBuffer& bytes, Encoding encoding, const Message& type,
                          size_t limit) {
  Prices prices(type);
  if (encoding == Encoding::kBinary) {
    return BinaryScale(bytes, prices, limit).Weigh(type.GetDescriptor());
  }
  return TextScale(encoding != Encoding::kText, prices).Weigh(bytes, type.GetDescriptor(), limit);
}

Status CheckParsedReply(const NoncontiguousBuffer& bytes, Encoding encoding, const Message& type,
                        size_t max_reply_bytes) {
  constexpr size_t kAllowedGrowth = 16;
  constexpr size_t kWorstGrowth = 1024;  // That of empty messages of a type with 250 fields.
  const size_t limit = std::min(max_reply_bytes, SIZE_MAX / 2 / kAllowedGrowth) * kAllowedGrowth;
  if (bytes.ByteSize() < std::max(kMinWeighedBytes, limit / kWorstGrowth) ||
      EstimateParsedSize(bytes, encoding, type, limit) <= limit) {
    return {};
  }
  return Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                fmt::format("a reply of {} bytes would take over {} once parsed ({} times "
                            "RpcChannel::Options::max_reply_bytes)",
                            bytes.ByteSize(), limit, kAllowedGrowth));
}

}  // namespace flare::internal
