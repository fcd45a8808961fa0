#include "example/extending/line_protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <string>

#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/server_connection.h"

namespace example {
namespace {

using flare::CreateBufferSlow;
using flare::NoncontiguousBuffer;
using flare::Status;
namespace internal = flare::internal;
namespace rpc = flare::rpc;

// With its newline. An unfinished line is searched again after each read, so this is small.
constexpr size_t kMaxLineBytes = size_t{64} * 1024;

// "@id word rest\n", in either direction.
struct Line {
  uint64_t id = 0;
  std::string_view word;
  std::string_view rest;
};

template <class Integer>
bool ReadNumber(std::string_view text, Integer* number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), *number);
  return error == std::errc() && end == text.data() + text.size();
}

std::string_view CutWord(std::string_view* text) {
  const std::string_view word = text->substr(0, text->find(' '));
  text->remove_prefix(std::min(word.size() + 1, text->size()));
  return word;
}

// The bytes before the first newline, or all of them.
size_t FirstLineBytes(const NoncontiguousBuffer& input) {
  size_t bytes = 0;
  for (const std::string_view slice : input) {
    if (const size_t end = slice.find('\n'); end != slice.npos) return bytes + end;
    bytes += slice.size();
  }
  return bytes;
}

// Cuts the complete lines from `input`, and gives each to `use`, until that fails.
template <class Use>
Status CutLines(NoncontiguousBuffer& input, Use use) {
  while (true) {
    const size_t bytes = FirstLineBytes(input);
    if (bytes >= kMaxLineBytes) return Status(rpc::STATUS_MALFORMED_DATA, "a line exceeds 64 KiB");
    if (bytes == input.ByteSize()) return {};  // It is offered again when more has come.
    const std::string text = FlattenSlow(input.Cut(bytes));
    input.Skip(1);

    Line line;
    line.rest = text;
    const std::string_view id = CutWord(&line.rest);
    if (!id.starts_with('@') || !ReadNumber(id.substr(1), &line.id)) {
      return Status(rpc::STATUS_MALFORMED_DATA, "a line does not begin with @ and a number");
    }
    line.word = CutWord(&line.rest);
    if (Status used = use(line); !used.ok()) return used;
  }
}

std::string TextOf(const internal::Payload& message) {
  std::string text(message.size(), '\0');
  message.CopyTo(text.data());
  return text;
}

// One Write, as other calls are writing too. Writes nothing if the line would be too long.
bool WriteLine(internal::Connection& connection, const Line& line) {
  std::string text = fmt::format("@{} {} {}\n", line.id, line.word, line.rest);
  if (text.size() > kMaxLineBytes) return false;
  std::replace(text.begin(), text.end() - 1, '\n', ' ');
  connection.Write(text);
  return true;
}

class LineCall final : public internal::ServerCall {
 public:
  LineCall(internal::ServerConnection& connection, const Line& line)
      : ServerCall(connection), id_(line.id) {
    SetMethod(line.word);
    set_encoding(internal::Encoding::kJson);
    request() = CreateBufferSlow(line.rest);
  }

 private:
  void WriteReply(const internal::Payload& response) override {
    const std::string text = status().ok() ? TextOf(response) : status().message();
    if (WriteLine(connection(), {id_, std::to_string(status().code()), text})) return;
    const std::string code = std::to_string(rpc::STATUS_SERIALIZE_RESPONSE);
    WriteLine(connection(), {id_, code, "the reply exceeds 64 KiB"});
  }

  const uint64_t id_;
};

class LineServerCodec final : public internal::ServerCodec {
 public:
  explicit LineServerCodec(internal::ServerConnection& connection) : connection_(connection) {}

  Status Decode(NoncontiguousBuffer& input) override {
    return CutLines(input, [this](const Line& line) {
      connection_.Dispatch(std::make_unique<LineCall>(connection_, line));
      return Status();
    });
  }

 private:
  internal::ServerConnection& connection_;
};

class LineClientCodec final : public internal::ClientCodec {
 public:
  explicit LineClientCodec(internal::ClientConnection& connection) : connection_(connection) {}

  Status Send(const internal::Attempt& attempt) override {
    const auto& request = attempt.request_as<internal::MethodRequest>();
    if (!request.attachment->Empty() || !internal::IsOnlyTraceContext(*request.metadata) ||
        request.compression != internal::kUncompressed) {
      return Status(rpc::STATUS_NOT_SUPPORTED, "line:// carries nothing but a message");
    }
    if (!WriteLine(connection_, {attempt.id, request.name, TextOf(request.body)})) {
      return Status(rpc::STATUS_SERIALIZE_REQUEST, "the request exceeds 64 KiB");
    }
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    return CutLines(input, [this](const Line& line) {
      int code = 0;
      if (!ReadNumber(line.word, &code)) {
        return Status(rpc::STATUS_MALFORMED_DATA, "a reply has no status");
      }
      internal::Attempt* attempt = connection_.Claim(line.id);
      if (!attempt) return Status();  // It has timed out, or was cancelled.
      attempt->status = Status(code, std::string(line.rest));
      if (attempt->status.ok()) attempt->response = CreateBufferSlow(line.rest);
      attempt->done.Wake();  // From here on, `attempt` may be gone.
      return Status();
    });
  }

 private:
  internal::ClientConnection& connection_;
};

std::unique_ptr<internal::ServerCodec> NewServerCodec(internal::ServerConnection& connection) {
  return std::make_unique<LineServerCodec>(connection);
}

std::unique_ptr<internal::ClientCodec> NewClientCodec(internal::ClientConnection& connection) {
  return std::make_unique<LineClientCodec>(connection);
}

}  // namespace

bool RegisterLineProtocol() {
  return internal::RegisterProtocol({
      .name = "line",
      .encoding = internal::Encoding::kJson,
      .replies = internal::Replies::kById,
      .detect = [](std::string_view prefix) { return internal::MatchMagic(prefix, "@"); },
      .new_server_codec = NewServerCodec,
      .new_client_codec = NewClientCodec,
  });
}

}  // namespace example
