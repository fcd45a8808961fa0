#include <string>

#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "interop.flare.pb.h"
#include "tests/interop/grpc/interop.h"

namespace flare::interop {
namespace {

using google::protobuf::Empty;
using grpc::testing::InputReply;
using grpc::testing::InputRequest;
using grpc::testing::OutputRequest;
using grpc::testing::Reply;
using grpc::testing::SimpleRequest;

void EchoMetadata(RpcServerController* controller) {
  const Metadata& metadata = controller->GetRequestMetadata();
  if (const auto value = metadata.TryGet(kEchoInitial))
    controller->SetResponseMetadata(kEchoInitial, *value);
  if (const auto value = metadata.TryGet(kEchoTrailing))
    controller->SetResponseTrailer(kEchoTrailing, *value);
}

// gRPC's UNKNOWN is our STATUS_FAILED. Any other number is taken as one of our own codes.
void EchoStatus(const grpc::testing::EchoStatus& status, RpcServerController* controller) {
  if (status.code() == 0) return;
  Status failure(status.code() == 2 ? rpc::STATUS_FAILED : status.code(), status.message());
  if (const auto bytes = controller->GetRequestMetadata().TryGet(kEchoDetail)) {
    grpc::testing::Payload detail;
    detail.set_body(std::string(*bytes));
    failure.AddDetail(detail);
  }
  controller->SetFailed(failure);
}

void CompressIf(const google::protobuf::BoolValue& wanted, RpcServerController* controller) {
  controller->SetCompressionAlgorithm(wanted.value() ? rpc::COMPRESSION_ALGORITHM_GZIP
                                                     : rpc::COMPRESSION_ALGORITHM_NONE);
}

// Fails the call if the message last read should have come compressed, and did not. Handlers have
// no use for that fact, so it is taken from the inside.
bool CheckCompression(const google::protobuf::BoolValue& expected,
                      RpcServerController* controller) {
  auto* call = static_cast<internal::ServerCall*>(internal::CurrentFiber()->call);
  const internal::CallCompression& compression = call->compression();
  const bool compressed = call->AsStreaming()
                              ? compression.last_read_was_compressed
                              : compression.request.algorithm != internal::kUncompressed;
  if (compressed || !expected.value()) return true;
  controller->SetFailed(rpc::STATUS_INVALID_ARGUMENT, "the message is not compressed");
  return false;
}

void Answer(const OutputRequest& request, StreamWriter<Reply>& writer,
            RpcServerController* controller) {
  for (const OutputRequest::Wanted& wanted : request.response_parameters()) {
    Reply reply;
    reply.mutable_payload()->mutable_body()->resize(wanted.size());
    CompressIf(wanted.compressed(), controller);
    if (!writer.Write(reply)) return;
  }
  EchoStatus(request.response_status(), controller);
}

class TestService final : public grpc::testing::SyncTestService {
  void EmptyCall(const Empty& /*request*/, Empty* /*reply*/,
                 RpcServerController* controller) override {
    if (!controller->GetRequestMetadata().contains(kAwaitCancellation)) return;
    Say(controller->GetTimeout() ? "waiting until a deadline" : "waiting");
    controller->WaitForCancellation();
    Say("cancelled");
    controller->SetFailed(rpc::STATUS_TIMEOUT);
  }

  void UnaryCall(const SimpleRequest& request, Reply* reply,
                 RpcServerController* controller) override {
    if (!CheckCompression(request.expect_compressed(), controller)) return;
    EchoMetadata(controller);
    EchoStatus(request.response_status(), controller);
    CompressIf(request.response_compressed(), controller);
    reply->mutable_payload()->mutable_body()->resize(request.response_size());
  }

  void StreamingOutputCall(const OutputRequest& request, StreamWriter<Reply> writer,
                           RpcServerController* controller) override {
    Answer(request, writer, controller);
  }

  void StreamingInputCall(StreamReader<InputRequest> reader, InputReply* reply,
                          RpcServerController* controller) override {
    size_t bytes = 0;
    while (const auto request = reader.Read()) {
      if (!CheckCompression(request->expect_compressed(), controller)) return;
      bytes += request->payload().body().size();
    }
    reply->set_aggregated_payload_size(static_cast<int>(bytes));
  }

  void FullDuplexCall(StreamReader<OutputRequest> reader, StreamWriter<Reply> writer,
                      RpcServerController* controller) override {
    EchoMetadata(controller);
    while (const auto request = reader.Read()) {
      Answer(*request, writer, controller);
      if (controller->Failed()) return;
    }
  }
};

}  // namespace

std::unique_ptr<Service> NewTestService() { return std::make_unique<TestService>(); }

}  // namespace flare::interop
