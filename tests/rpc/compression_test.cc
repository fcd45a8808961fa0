#include "flare/rpc/internal/call/compression.h"

#include <random>

#include "echo.flare.pb.h"
#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;
using internal::Compress;
using internal::Decompress;
using internal::kUncompressed;
using internal::NameOf;
using rpc::CompressionAlgorithm;

constexpr CompressionAlgorithm kGzip = rpc::COMPRESSION_ALGORITHM_GZIP;
constexpr CompressionAlgorithm kAlgorithms[] = {kGzip, rpc::COMPRESSION_ALGORITHM_LZ4_FRAME,
                                                rpc::COMPRESSION_ALGORITHM_SNAPPY,
                                                rpc::COMPRESSION_ALGORITHM_ZSTD};

// Captured between a client and a server of Tencent's flare.
struct Vector {
  CompressionAlgorithm algorithm;
  const char* body;
  const char* attachment;
  const char* client_hex;
  const char* server_hex;
};

constexpr Vector kVectors[] = {
    {rpc::COMPRESSION_ALGORITHM_GZIP, "gzip", "",
     "43505246370000001a0000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e3801480250011f8b0800000000000003e36249afca2c0000eb"
     "a774fe06000000",
     "435052460c0000001a000000000000000801320208003801480250011f8b0800000000000003136249afca2c00"
     "001d27f11106000000"},
    {rpc::COMPRESSION_ALGORITHM_GZIP, "gzip", "att",
     "43505246370000001a0000001700000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e3801480250011f8b0800000000000003e36249afca2c0000eb"
     "a774fe060000001f8b08000000000000034b2c290100d2716faa03000000",
     "435052460c0000001a000000170000000801320208003801480250011f8b0800000000000003136249afca2c00"
     "001d27f111060000001f8b08000000000000034b2c290100d2716faa03000000"},
    {rpc::COMPRESSION_ALGORITHM_LZ4_FRAME, "lz4-frame", "",
     "43505246370000001a0000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38014803500104224d184040c00b0000800a096c7a342d6672"
     "616d6500000000",
     "435052460c0000001a0000000000000008013202080038014803500104224d184040c00b00008012096c7a342d"
     "6672616d6500000000"},
    {rpc::COMPRESSION_ALGORITHM_LZ4_FRAME, "lz4-frame", "att",
     "43505246370000001a0000001200000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38014803500104224d184040c00b0000800a096c7a342d6672"
     "616d650000000004224d184040c00300008061747400000000",
     "435052460c0000001a0000001200000008013202080038014803500104224d184040c00b00008012096c7a342d"
     "6672616d650000000004224d184040c00300008061747400000000"},
    {rpc::COMPRESSION_ALGORITHM_SNAPPY, "snappy", "",
     "43505246370000000a0000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e380148045001081c0a06736e61707079",
     "435052460c0000000a00000000000000080132020800380148045001081c1206736e61707079"},
    {rpc::COMPRESSION_ALGORITHM_SNAPPY, "snappy", "att",
     "43505246370000000a0000000500000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e380148045001081c0a06736e617070790308617474",
     "435052460c0000000a00000005000000080132020800380148045001081c1206736e617070790308617474"},
    {rpc::COMPRESSION_ALGORITHM_ZSTD, "zstd", "",
     "43505246370000000f0000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38014805500128b52ffd00583100000a047a737464",
     "435052460c0000000f0000000000000008013202080038014805500128b52ffd005831000012047a737464"},
    {rpc::COMPRESSION_ALGORITHM_ZSTD, "zstd", "att",
     "43505246370000000f0000000c00000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e38014805500128b52ffd00583100000a047a73746428b52ffd"
     "0058190000617474",
     "435052460c0000000f0000000c00000008013202080038014805500128b52ffd005831000012047a73746428b5"
     "2ffd0058190000617474"},
    {rpc::COMPRESSION_ALGORITHM_GZIP, "hello", "",
     "43505246370000001b0000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e3801480250011f8b0800000000000003e362cd48cdc9c90700"
     "1840e39907000000",
     "435052460800000007000000000000000801320208003801120568656c6c6f"},
    {rpc::COMPRESSION_ALGORITHM_GZIP, "", "",
     "4350524637000000000000000000000008012a2d12266578616d706c652e70726f746f6275665f6563686f2e45"
     "63686f536572766963652e4563686f20d00f303e380148025001",
     "435052460800000000000000000000000801320208003801"},
};

bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

std::string RandomText(size_t size, unsigned alphabet) {
  std::mt19937 random(size);
  std::string text(size, 0);
  for (char& c : text) c = static_cast<char>('a' + random() % alphabet);
  return text;
}

NoncontiguousBuffer InPieces(std::string_view bytes, size_t piece) {
  NoncontiguousBuffer buffer;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    buffer.Append(CreateBufferSlow(bytes.substr(at, piece)));
  }
  return buffer;
}

std::string Packed(CompressionAlgorithm algorithm, std::string_view text) {
  return FlattenSlow(Compress(algorithm, CreateBufferSlow(text)));
}

struct Frame {
  explicit Frame(const std::string& bytes) {
    NoncontiguousBuffer input = CreateBufferSlow(bytes);
    internal::FlareFrameReader reader(input, SIZE_MAX);
    EXPECT_TRUE(reader.Next());
    meta = reader.meta();
    reader.Take(&message, &attachment);
    EXPECT_TRUE(Decompress(meta.packing().value(), SIZE_MAX, &message, &attachment).ok());
  }

  internal::FlareMeta meta;
  NoncontiguousBuffer message;
  NoncontiguousBuffer attachment;
};

void ExpectSameContents(const Frame& ours, const Frame& theirs) {
  EXPECT_EQ(ours.meta.compression, theirs.meta.compression);
  EXPECT_EQ(ours.meta.attachment_compressed, theirs.meta.attachment_compressed);
  EXPECT_EQ(ours.meta.acceptable_compressions, theirs.meta.acceptable_compressions);
  EXPECT_EQ(FlattenSlow(ours.message), FlattenSlow(theirs.message));
  EXPECT_EQ(FlattenSlow(ours.attachment), FlattenSlow(theirs.attachment));
}

TEST(Compression, IsUndoneHoweverTheBytesAreSliced) {
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    for (const size_t size : {0, 1, 1007, 1008, 1009, 32752, 70000, 600000}) {
      for (const unsigned alphabet : {1, 4, 256}) {
        SCOPED_TRACE(testing::Message() << NameOf(algorithm) << ' ' << size << ' ' << alphabet);
        const std::string text = RandomText(size, alphabet);
        const size_t piece = size < 2000 ? 1 : alphabet == 4 ? 777 : size;
        auto bytes = InPieces(FlattenSlow(Compress(algorithm, InPieces(text, piece))), piece);
        ASSERT_EQ(Decompress({algorithm}, size, &bytes).message(), "");
        EXPECT_TRUE(FlattenSlow(bytes) == text);
      }
    }
  }
}

TEST(Compression, RefusesWhatIsCutShortOrHasATail) {
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    const std::string whole = Packed(algorithm, RandomText(300, 4));
    for (size_t size = 1; size <= whole.size(); ++size) {
      auto bytes = CreateBufferSlow(size == whole.size() ? whole + "tail" : whole.substr(0, size));
      const Status status = Decompress({algorithm}, 1000, &bytes);
      EXPECT_EQ(status.code(), EBADMSG) << NameOf(algorithm) << ' ' << size;
      EXPECT_TRUE(Has(status.message(), NameOf(algorithm)));
    }
  }
}

TEST(Compression, KeepsToTheLimitWhenBytesAreCorrupt) {
  std::mt19937 random(1);
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    const std::string whole = Packed(algorithm, RandomText(3000, 3));
    for (int i = 0; i < 500; ++i) {
      std::string damaged = whole;
      damaged[random() % (i % 2 ? 16 : whole.size())] = static_cast<char>(random());
      auto bytes = CreateBufferSlow(damaged);
      const Status status = Decompress({algorithm}, 3000, &bytes);
      EXPECT_TRUE(status.ok() ? bytes.ByteSize() <= 3000 : !status.message().empty());
    }
  }
}

TEST(Compression, ReadsFramesThatFollowOneAnother) {
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    if (algorithm == rpc::COMPRESSION_ALGORITHM_SNAPPY) continue;  // A raw block is no frame.
    auto bytes = CreateBufferSlow(Packed(algorithm, "one ") + Packed(algorithm, "two"));
    ASSERT_TRUE(Decompress({algorithm}, 7, &bytes).ok());
    EXPECT_EQ(FlattenSlow(bytes), "one two");
  }
}

TEST(Compression, DoesNotBelieveAnAnnouncedSize) {
  auto snappy = CreateBufferSlow(FromHex("ffffffff0f0061"));  // 4 GiB, and one byte.
  EXPECT_EQ(Decompress({rpc::COMPRESSION_ALGORITHM_SNAPPY}, SIZE_MAX, &snappy).code(), EBADMSG);
  auto zstd = CreateBufferSlow(FromHex("28b52ffd0088190000617474"));  // A window of 128 MiB.
  EXPECT_EQ(Decompress({rpc::COMPRESSION_ALGORITHM_ZSTD}, SIZE_MAX, &zstd).code(), EBADMSG);
}

TEST(Compression, ReadsTheWeightsOfAcceptEncoding) {
  for (const char* yes : {"gzip", "br, GZIP;q=0.5", "*", "x-gzip", "*;q=0, gzip ; q=0.001"}) {
    EXPECT_TRUE(internal::AcceptsGzip(yes)) << yes;
  }
  for (const char* no : {"", "identity", "gzip;q=0", "*, gzip; Q=0.000", "*;q=0", "gzipped"}) {
    EXPECT_FALSE(internal::AcceptsGzip(no)) << no;
  }
}

class CompressedCall : public testing::Test {
 protected:
  static constexpr size_t kLimit = 100000;

  static Server::Options Limited() {
    Server::Options options;
    options.maximum_packet_size = kLimit;
    return options;
  }

  CompressedCall() {
    probe_.service.first = [this](const Note& request, Note* response, RpcServerController* call) {
      ProbeService::Echo(request, response, call);
      preferred_ = call->GetPreferredCompressionAlgorithm();
      call->SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_ZSTD);
    };
    probe_.server.AddHttpHandler(
        "/echo", NewHttpPostHandler([](const HttpRequest& request, HttpResponse* response,
                                       HttpServerContext* context) {
          response->set_body(request.noncontiguous_body());
          response->headers().Set("Saw", request.headers().TryGet("Content-Encoding").value_or(""));
          context->compress_response = true;
        }));
    probe_.Start();
    controller_.SetTimeout(kPatience);
  }

  Expected<Note, Status> Call(std::string_view scheme, CompressionAlgorithm algorithm,
                              std::string text) {
    controller_.SetCompressionAlgorithm(algorithm);
    return Probe_SyncStub(probe_.Uri(scheme)).First(NoteOf(std::move(text)), &controller_);
  }

  HttpResponse Post(std::string_view path, std::string_view body, std::string_view coding,
                    std::string_view accepted = "") {
    HttpRequest request;
    request.set_method(HttpMethod::Post);
    request.set_uri(std::string(path));
    request.set_body(body);
    request.headers().Set("Content-Type", "application/json");
    if (!coding.empty()) request.headers().Set("Content-Encoding", coding);
    if (!accepted.empty()) request.headers().Set("Accept-Encoding", accepted);
    RpcChannel channel;
    channel.Open(probe_.Uri("http"));
    return channel.CallHttp(request, &controller_).value();
  }

  const Runtime runtime_{WithWorkers(2)};
  std::atomic<CompressionAlgorithm> preferred_{};
  ProbeServer probe_{Limited()};
  RpcClientController controller_;
};

TEST_F(CompressedCall, ServerAnswersTheCapturedRequests) {
  class Echoer : public echo::SyncEchoService {
    void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
              RpcServerController* call) override {
      response->set_body(request.body());
      call->SetResponseAttachment(call->GetRequestAttachment());
      if (request.body().empty() || request.body() == "hello") return;
      call->SetCompressionAlgorithm(call->GetPreferredCompressionAlgorithm());
    }
  };
  Server server;
  server.AddService(std::make_unique<Echoer>());
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  ASSERT_TRUE(server.Start());
  for (const Vector& vector : kVectors) {
    SCOPED_TRACE(vector.body);
    RawPeer peer = RawPeer::ConnectTo(address);
    const Frame reply(ReadFrame(peer.Send(FromHex(vector.client_hex))));
    EXPECT_EQ(reply.meta.status, 0);
    EXPECT_EQ(FlattenSlow(reply.attachment), vector.attachment);
    ExpectSameContents(reply, Frame(FromHex(vector.server_hex)));
  }
}

TEST_F(CompressedCall, ClientReadsTheCapturedReplies) {
  for (const Vector& vector : kVectors) {
    SCOPED_TRACE(vector.body);
    RawListener listener;
    controller_.SetCompressionAlgorithm(vector.algorithm);
    controller_.SetRequestAttachment(CreateBufferSlow(vector.attachment));
    auto result = fiber::Async([&] {
      echo::EchoRequest request;
      if (*vector.body) request.set_body(vector.body);
      return echo::EchoService_SyncStub("flare://" + listener.address().ToString())
          .Echo(request, &controller_);
    });
    RawPeer peer = listener.Accept();
    const Frame request(ReadFrame(peer));
    ExpectSameContents(request, Frame(FromHex(vector.client_hex)));

    // The captured reply, under this call's id.
    NoncontiguousBuffer captured = CreateBufferSlow(FromHex(vector.server_hex));
    internal::FlareFrameReader reader(captured, SIZE_MAX);
    ASSERT_TRUE(reader.Next());
    internal::FlareMeta meta = reader.meta();
    meta.id = request.meta.id;
    NoncontiguousBuffer message;
    NoncontiguousBuffer attachment;
    reader.Take(&message, &attachment);
    peer.Send(internal::FlareHead(meta, message.ByteSize(), attachment.ByteSize()).bytes());
    peer.Send(FlattenSlow(message) + FlattenSlow(attachment));
    EXPECT_EQ(fiber::BlockingGet(std::move(result)).value().body(), vector.body);
    EXPECT_EQ(FlattenSlow(controller_.GetResponseAttachment()), vector.attachment);
  }
}

TEST_F(CompressedCall, EachDirectionChoosesForItself) {
  const std::string text = RandomText(40000, 4);
  controller_.SetRequestAttachment(CreateBufferSlow(text));
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    EXPECT_TRUE(Call("flare", algorithm, text).value().text() == text);
    EXPECT_TRUE(FlattenSlow(controller_.GetResponseAttachment()) == text);
    EXPECT_EQ(preferred_, algorithm);
  }
}

TEST_F(CompressedCall, ClientThatNamesNoAlgorithmGetsPlainBytes) {
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  const std::string note = NoteOf("plain").SerializeAsString();
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1, "flare.test.Probe.First", note))).message, note);
  EXPECT_EQ(preferred_, kUncompressed);
}

TEST_F(CompressedCall, LimitCoversMessageAndAttachmentOnceDecompressed) {
  const std::string over_half(kLimit / 2 + 1, 'x');
  for (const CompressionAlgorithm algorithm : kAlgorithms) {
    controller_.SetRequestAttachment(CreateBufferSlow(over_half));
    const Status status = Call("flare", algorithm, over_half).error();
    EXPECT_EQ(status.code(), rpc::STATUS_PARSE_REQUEST);
    EXPECT_TRUE(Has(status.message(), "maximum_packet_size")) << status.message();
    EXPECT_TRUE(Call("flare", algorithm, "small"));
  }
}

TEST_F(CompressedCall, HttpHasOnlyGzip) {
  for (const char* scheme : {"http+pb", "http+json"}) {
    EXPECT_EQ(Call(scheme, kGzip, "hello").value().text(), "hello");
    EXPECT_EQ(Call(scheme, kGzip, "").value().text(), "");
    EXPECT_EQ(preferred_, kGzip);
    EXPECT_EQ(Call(scheme, rpc::COMPRESSION_ALGORITHM_ZSTD, "hello").error().message(),
              "HTTP has gzip, and not zstd");
  }
}

TEST_F(CompressedCall, HttpBodiesAreDecodedAndEncodedAsTheHeadersSay) {
  const std::string json = R"({"text":"hello"})";
  for (const char* path : {"/rpc/flare.test.Probe.First", "/echo"}) {
    SCOPED_TRACE(path);
    EXPECT_EQ(Post(path, Packed(kGzip, json), "gzip").body(), json);
    EXPECT_EQ(Post(path, Packed(internal::kZlibCompression, json), "Deflate").body(), json);
    EXPECT_EQ(Post(path, json, "", "gzip;q=0").body(), json);
    const HttpResponse gzipped = Post(path, json, "identity", "br, gzip");
    EXPECT_EQ(gzipped.headers().TryGet("Content-Encoding"), "gzip");
    EXPECT_EQ(gzipped.body(), Packed(kGzip, json));
    EXPECT_EQ(Post(path, json, "gzip").status(), HttpStatus::BadRequest);
    EXPECT_EQ(Post(path, Packed(kGzip, std::string(kLimit + 1, ' ')), "gzip").status(),
              HttpStatus::ContentTooLarge);
  }
  EXPECT_EQ(Post("/rpc/flare.test.Probe.First", json, "br").status(), HttpStatus{415});
  EXPECT_EQ(Post("/echo", json, "br").headers().TryGet("Saw"), "br");
  EXPECT_EQ(Post("/echo", json, "").headers().TryGet("Vary"), "Accept-Encoding");
}

TEST_F(CompressedCall, PlainHttpClientGzipsBothWaysWhenAsked) {
  controller_.SetCompressionAlgorithm(kGzip);
  const std::string text(kLimit, 'x');
  const HttpResponse response = Post("/echo", text, "");
  EXPECT_TRUE(response.body() == text);
  EXPECT_FALSE(response.headers().contains("Content-Encoding"));
  EXPECT_EQ(Post("/echo", text + "x", "").status(), HttpStatus::ContentTooLarge);
}

}  // namespace
}  // namespace flare::test
