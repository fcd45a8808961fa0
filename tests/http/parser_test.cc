#include "flare/http/internal/h1/parser.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "flare/http/internal/h1/writer.h"

namespace flare::internal {
namespace {

using Result = HttpParser::Result;
using Lines = std::vector<std::string>;

constexpr size_t kBodyLimit = 100'000;
constexpr std::string_view kChunkedHead = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

// Feeds a parser, and notes each message or error as a line.
class Transcript {
 public:
  explicit Transcript(HttpMessageKind kind) : parser_(kind, kBodyLimit) {}

  // Each piece is a slice of its own. `parse` says whether the parser sees it before the next.
  void Feed(std::string_view piece, bool parse = true) {
    input_.Append(CreateBufferSlow(piece));
    while (parse && !failed_ && Note(parser_.Parse(input_))) {
    }
  }

  Lines Close() {
    Feed("");
    if (!failed_) Note(parser_.Finish());
    return lines_;
  }

  HttpParser& parser() { return parser_; }

 private:
  bool Note(Result result) {
    if (result == Result::kError) {
      lines_.push_back(fmt::format("error {}", static_cast<int>(parser_.error_status())));
      EXPECT_FALSE(parser_.error().empty());
      failed_ = true;
    }
    if (result != Result::kMessage) return false;
    const HttpHead& head = parser_.head();
    std::string line = head.method.empty() ? std::to_string(head.status)
                                           : fmt::format("{} {}", head.method, head.target);
    for (const auto& [name, value] : parser_.CopyHeaders()) {
      if (name.starts_with("X-")) line += fmt::format(" {}={}", name, value);
    }
    line += fmt::format(" [{}]", FlattenSlow(parser_.body()));
    for (const auto& [name, value] : parser_.trailers()) line += fmt::format(" {}={}", name, value);
    lines_.push_back(head.keep_alive ? line : line + " close");
    parser_.Reset();
    return true;
  }

  HttpParser parser_;
  NoncontiguousBuffer input_;
  Lines lines_;
  bool failed_ = false;
};

// Reads the stream whole and byte by byte, which must come to the same.
Lines Read(HttpMessageKind kind, std::string_view stream) {
  Transcript whole(kind);
  whole.Feed(stream);
  Transcript bytewise(kind);
  for (const char& byte : stream) bytewise.Feed({&byte, 1});
  Lines lines = whole.Close();
  EXPECT_EQ(lines, bytewise.Close()) << stream.substr(0, 200);
  return lines;
}

Lines Requests(std::string_view stream) { return Read(HttpMessageKind::kRequest, stream); }
Lines Responses(std::string_view stream) { return Read(HttpMessageKind::kResponse, stream); }
Lines Chunked(std::string_view body) { return Requests(std::string(kChunkedHead).append(body)); }

TEST(HttpParser, CutsPipelinedRequests) {
  EXPECT_EQ(Requests("GET /a?b=c HTTP/1.1\r\nX-A:  one two \t\r\nX-B:\r\n\r\n"
                     "POST /b HTTP/1.1\r\ncontent-LENGTH: 5\r\n\r\nhello"
                     "\r\nGET /c HTTP/1.1\r\n\r\n"),
            (Lines{"GET /a?b=c X-A=one two X-B= []", "POST /b [hello]", "GET /c []"}));
}

TEST(HttpParser, KeepsAliveAsTheVersionAndTheConnectionFieldSay) {
  EXPECT_EQ(Requests("GET /a HTTP/1.0\r\n\r\n"
                     "GET /b HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"
                     "GET /c HTTP/1.1\r\nConnection: TE, Close\r\n\r\n"),
            (Lines{"GET /a [] close", "GET /b []", "GET /c [] close"}));
}

TEST(HttpParser, JoinsChunksAndKeepsTrailersApart) {
  EXPECT_EQ(Chunked("2\r\nhe\r\nA ; name=\"v\"\r\nllo, world\r\n000\r\nX-Sum: 7\r\n\r\n"),
            Lines{"POST / [hello, world] X-Sum=7"});
}

TEST(HttpParser, RefusesAmbiguousFraming) {
  for (const std::string_view fields : {
           "Content-Length: 1\r\nContent-Length: 2",
           "Content-Length: 1, 2",
           "Content-Length: +1",
           "Content-Length: -1",
           "Content-Length: 0x1",
           "Content-Length: 1 1",
           "Content-Length:",
           "Content-Length: 99999999999999999999",
           "Content-Length : 1",
           "Content-Length:\r\n 1",
           "X-A: b\r\n Content-Length: 1",
           "X-A: b\r\n \r\nContent-Length: 1",
           " Content-Length: 1",
           "X-A: b\nContent-Length: 1",
           "X-A: b\rContent-Length: 1",
           "Content-Length: 5\r\nTransfer-Encoding: chunked",
           "Transfer-Encoding: chunked\r\nContent-Length: 5",
           "Transfer-Encoding: identity\r\nContent-Length: 5",
           "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
           "Transfer-Encoding: chunked, gzip",
           "Transfer-Encoding: xchunked",
           "Transfer-Encoding:",
       }) {
    EXPECT_EQ(Requests(fmt::format("POST / HTTP/1.1\r\n{}\r\n\r\n0\r\n\r\n", fields)),
              Lines{"error 400"})
        << fields;
  }
  EXPECT_EQ(Requests("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
            Lines{"error 400"});
  EXPECT_EQ(Requests("POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
            Lines{"error 501"});
}

TEST(HttpParser, RefusesMalformedStartLinesAndFields) {
  for (const std::string_view head :
       {"GET  / HTTP/1.1", " GET / HTTP/1.1", "G(T / HTTP/1.1", "GET /a b HTTP/1.1",
        "GET /\x7F HTTP/1.1", "GET /a/long/enough\tpath HTTP/1.1", "GET /", "GET / HTTP/1.2",
        "GET / HTTP/2.0", "GET / http/1.1", "GET / HTTP/1.1 ", "GET / HTTP/1.1\r\n: b",
        "GET / HTTP/1.1\r\nA", "GET / HTTP/1.1\r\nA: a long enough \x01 value",
        "GET / HTTP/1.1\r\nA: \x7F", "GET / HTTP/1.1\r\n\rA: b",
        "GET / HTTP/1.1\r\nContent-Length: 0,"}) {
    EXPECT_EQ(Requests(fmt::format("{}\r\n\r\n", head)), Lines{"error 400"}) << head;
  }
  for (const std::string_view line : {"HTTP/1.1 20 OK", "HTTP/1.1 2000 OK", "HTTP/1.1 +20 OK",
                                      "HTTP/1.1  200", "HTTP/1.1 200 \x01"}) {
    EXPECT_EQ(Responses(fmt::format("{}\r\n\r\n", line)), Lines{"error 400"}) << line;
  }
}

TEST(HttpParser, TakesWhatIsUnusualButClear) {
  EXPECT_EQ(Requests("PUT /\xC3\xA9 HTTP/1.1\r\nA:\r\nB:\tx\t\xFF y \r\n"
                     "content-length: 2, 2\r\nContent-Length:2\r\n\r\nhi"),
            Lines{"PUT /\xC3\xA9 [hi]"});
  EXPECT_EQ(Responses("HTTP/1.1 204\r\n\r\n"), Lines{"204 []"});
}

TEST(HttpParser, RefusesMalformedChunks) {
  for (const std::string_view body :
       {"\r\n", "x\r\n", "-1\r\n", " 1\r\na\r\n", "0x1\r\na\r\n", "1\na\r\n", "1;a\rb\r\na\r\n",
        "1\r\nab\r\n", "1\r\na\n", "10000000000000000\r\n", "0\r\nno colon\r\n",
        "0\r\nX-A: b\r\n c: d\r\n"}) {
    EXPECT_EQ(Chunked(std::string(body) + "0\r\n\r\n"), Lines{"error 400"}) << body;
  }
}

TEST(HttpParser, RefusesBareLineFeedsWithoutWaitingForMore) {
  Transcript transcript(HttpMessageKind::kRequest);
  transcript.Feed("GET / HT");
  transcript.Feed("TP/1.1\n\n");
  EXPECT_EQ(transcript.parser().error_status(), HttpStatus::BadRequest);
}

TEST(HttpParser, RefusesALargeBodyBeforeItArrives) {
  EXPECT_EQ(Requests("POST / HTTP/1.1\r\nContent-Length: 100001\r\n\r\n"), Lines{"error 413"});
  EXPECT_EQ(Chunked("1\r\na\r\n186A0\r\n"), Lines{"error 413"});
  EXPECT_EQ(Chunked("1\r\na\r\nFFFFFFFFFFFFFFFF\r\n"), Lines{"error 413"});
  EXPECT_EQ(Responses("HTTP/1.1 200 OK\r\n\r\n" + std::string(kBodyLimit + 1, 'x')),
            Lines{"error 413"});
}

TEST(HttpParser, BoundsEveryLine) {
  const std::string start = "GET / HTTP/1.1\r\nA: ";
  const std::string filler(kMaxHttpHeadBytes - start.size() - 4, 'x');
  EXPECT_EQ(Requests(start + filler + "\r\n\r\n"), Lines{"GET / []"});
  EXPECT_EQ(Requests(start + filler + "x\r\n\r\n"), Lines{"error 431"});
  const std::string endless(kMaxHttpHeadBytes + 1, 'x');
  EXPECT_EQ(Requests("GET /" + endless), Lines{"error 414"});
  EXPECT_EQ(Chunked("1;" + endless), Lines{"error 400"});
  EXPECT_EQ(Chunked("0\r\nA: " + endless), Lines{"error 431"});
  EXPECT_EQ(Requests(std::string(100, '\n')), Lines{"error 400"});
}

TEST(HttpParser, KnowsWhichResponsesHaveNoBody) {
  EXPECT_EQ(Responses("HTTP/1.1 100 Continue\r\n\r\n"
                      "HTTP/1.1 204 No Content\r\n\r\n"
                      "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"
                      "HTTP/1.1 200 \r\nContent-Length: 2\r\n\r\nhi"),
            (Lines{"100 []", "204 []", "304 []", "200 [hi]"}));
  Transcript head(HttpMessageKind::kResponse);
  head.parser().set_answers_head(true);
  head.Feed("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n");
  EXPECT_EQ(head.Close(), Lines{"200 []"});
}

TEST(HttpParser, TakesACloseForTheEndOnlyOfAResponseWithoutALength) {
  EXPECT_EQ(Responses("HTTP/1.1 200 OK\r\n\r\nall of it"), Lines{"200 [all of it] close"});
  EXPECT_EQ(Responses("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nal"), Lines{"error 400"});
  EXPECT_EQ(Chunked("1\r\na\r\n"), Lines{"error 400"});
}

TEST(HttpParser, DoesNotCopyABody) {
  NoncontiguousBuffer input = CreateBufferSlow("PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi");
  const char* const body = &input.FirstContiguous().back() - 1;
  HttpParser parser(HttpMessageKind::kRequest, kBodyLimit);
  ASSERT_EQ(parser.Parse(input), Result::kMessage);
  EXPECT_EQ(static_cast<const void*>(parser.body().FirstContiguous().data()), body);
}

class HttpStreams : public testing::Test {
 protected:
  size_t Below(size_t bound) { return random_() % bound; }

  std::string Bytes(std::string_view alphabet, size_t size) {
    std::string bytes;
    while (bytes.size() != size) bytes += alphabet[Below(alphabet.size())];
    return bytes;
  }

  // Appends a random request to the stream, and returns what a Transcript should make of it.
  std::string AddRequest(std::string* stream) {
    HttpRequest request;
    request.set_method(HttpMethod::Put);
    request.set_uri("/" + Bytes("ab/?=%", Below(30)));
    const std::string value = Bytes("ab:,;\"", Below(Below(8) == 0 ? 3000 : 20));
    request.headers().Append("X-A", value);
    const std::string body = Bytes("0a\r\n :", Below(Below(8) == 0 ? 20'000 : 50));
    if (Below(2) == 0) {
      request.set_body(body);
      HttpHeadWriter writer;
      stream->append(WriteRequestHead(request, "host", writer)).append(body);
    } else {
      *stream += fmt::format("PUT {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\nX-A: {}\r\n\r\n",
                             request.uri(), value);
      for (size_t at = 0, size = 0; at != body.size(); at += size) {
        size = 1 + Below(body.size() - at);
        *stream += fmt::format("{:x}\r\n{}\r\n", size, body.substr(at, size));
      }
      *stream += "0\r\n\r\n";
    }
    return fmt::format("PUT {} X-A={} [{}]", request.uri(), value, body);
  }

  Lines ReadInPieces(std::string_view stream, size_t max_piece) {
    Transcript transcript(HttpMessageKind::kRequest);
    while (!stream.empty()) {
      const std::string_view piece = stream.substr(0, 1 + Below(max_piece));
      transcript.Feed(piece, Below(3) != 0);
      stream.remove_prefix(piece.size());
    }
    return transcript.Close();
  }

 private:
  std::mt19937 random_{9112};
};

TEST_F(HttpStreams, GiveTheSameMessagesHoweverTheyAreSplit) {
  for (int round = 0; round != 200; ++round) {
    std::string stream;
    Lines expected;
    for (size_t count = 1 + Below(5); count != 0; --count) expected.push_back(AddRequest(&stream));
    for (const size_t max_piece : {4, 60, 9000}) {
      ASSERT_EQ(ReadInPieces(stream, max_piece), expected) << "round " << round;
    }
  }
}

TEST_F(HttpStreams, FailAtTheSameMessageHoweverTheyAreSplit) {
  for (int round = 0; round != 2000; ++round) {
    std::string stream;
    AddRequest(&stream);
    AddRequest(&stream);
    for (int i = 0; i != 2; ++i) {
      stream[Below(std::min<size_t>(stream.size(), 300))] = Bytes("\r\n\t :;0f\x01\xFF", 1)[0];
    }
    Transcript whole(HttpMessageKind::kRequest);
    whole.Feed(stream);
    ASSERT_EQ(ReadInPieces(stream, 40), whole.Close()) << "round " << round;
  }
}

}  // namespace
}  // namespace flare::internal
