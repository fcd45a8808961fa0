// What interceptors see of a call's messages, and what they may do to its status.
#include "flare/rpc/interceptor.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <gtest/gtest.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "tests/middleware/fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

class Log {
 public:
  void Add(std::string line) {
    const std::lock_guard lock(mutex_);
    lines_.push_back(std::move(line));
  }

  // Waits for the outermost interceptor's end, which on a server may come after the reply.
  Strings Take() {
    EXPECT_TRUE(Eventually([&] {
      const std::lock_guard lock(mutex_);
      return !lines_.empty() && lines_.back().starts_with("a end");
    }));
    const std::lock_guard lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  std::mutex mutex_;
  Strings lines_;
};

// Logs all that it sees. It refuses a message that says the likes of "b request", if it is b. It
// adds 1 to the codes from 1500 on, tries to make 1450 a success, and obeys "fail" in the metadata.
template <class Base, class Controller>
class Witness final : public Base {
 public:
  Witness(std::string name, std::shared_ptr<Log> log)
      : name_(std::move(name)), log_(std::move(log)) {}

 private:
  Status OnRequest(const MethodDescriptor&, const Message& request, const Controller&) override {
    return See(" request", dynamic_cast<const Request&>(request).body());
  }
  Status OnResponse(const MethodDescriptor&, const Message& response, const Controller&) override {
    return See(" response", dynamic_cast<const Response&>(response).body());
  }
  Status OnStatus(const MethodDescriptor&, const Status& status,
                  Controller* controller) noexcept override {
    log_->Add(fmt::format("{} status {}", name_, status.code()));
    if constexpr (std::is_same_v<Controller, RpcServerController>) {
      controller->SetResponseTrailer(name_, "seen");
    }
    if (controller->GetRequestMetadata().TryGet("fail") == name_) return Status(1402);
    if (status.code() == 1450) return {};
    return status.code() < 1500 ? status : Status(status.code() + 1).AddDetail(Saying(name_));
  }
  void OnCallEnd(const MethodDescriptor&, const Controller& controller) noexcept override {
    log_->Add(fmt::format("{} end {}", name_, controller.GetStatus().code()));
  }

  Status See(const char* what, const std::string& body) {
    log_->Add(name_ + what);
    if (body == std::string("throw at") + what) throw std::runtime_error("secret");
    return body == name_ + what ? Status(1401, "refused").AddDetail(Saying(name_)) : Status();
  }

  const std::string name_;
  const std::shared_ptr<Log> log_;
};

// The interceptors a and b, on the server or on the client. Both sides keep the same promises.
class Interceptors : public OverAProtocol {
 protected:
  void AddToServer() {
    for (const char* name : {"a", "b"}) {
      host_.server.AddInterceptor(
          std::make_unique<Witness<ServerInterceptor, RpcServerController>>(name, log_));
    }
  }
  void AddToClient() {
    for (const char* name : {"a", "b"}) {
      options_.interceptors.push_back(
          std::make_shared<Witness<ClientInterceptor, RpcClientController>>(name, log_));
    }
  }

  void ExpectEachStepInOrder() {
    Serve([](auto*) {});
    Start();
    for (const Kind kind : Kinds()) {
      EXPECT_TRUE(Call(kind, "hello").ok());
      EXPECT_EQ(heard_, Strings{"hello"});
      EXPECT_EQ(log_->Take(), (Strings{"a request", "b request", "b response", "a response",
                                       "b status 0", "a status 0", "b end 0", "a end 0"}));
    }
  }

  void ExpectRefusalsToEndTheCall() {
    Serve([](auto*) {});
    Start();
    for (const Kind kind : Kinds()) {
      EXPECT_EQ(Call(kind, "a request").GetDetail<Request>().value_or(Request()).body(), "a");
      EXPECT_EQ(heard_, Strings{});
      EXPECT_EQ(log_->Take(), (Strings{"a request", "b status 1401", "a status 1401", "b end 1401",
                                       "a end 1401"}));
      EXPECT_EQ(Call(kind, "b response").ToString(), "error 1401: refused");
      EXPECT_EQ(heard_, Strings{});
      EXPECT_EQ(log_->Take(), (Strings{"a request", "b request", "b response", "b status 1401",
                                       "a status 1401", "b end 1401", "a end 1401"}));
    }
  }

  void ExpectTheStatusToChange() {
    Serve([](RpcServerController* controller) {
      const auto code = controller->GetRequestMetadata().TryGet("code");
      if (code != "0") controller->SetFailed(std::stoi(std::string(*code)));
    });
    Start();
    const auto call = [&](Kind kind, const char* code, const char* fail) {
      controller_.SetRequestMetadata("code", code);
      controller_.SetRequestMetadata("fail", fail);
      const Status status = Call(kind, "");
      EXPECT_EQ(controller_.ErrorCode(), status.code());
      EXPECT_EQ(log_->Take().back(), fmt::format("a end {}", status.code()));
      return status;
    };
    for (const Kind kind : Kinds()) {
      const Status mapped = call(kind, "1500", "");
      EXPECT_EQ(mapped.code(), 1502);
      EXPECT_EQ(mapped.GetDetail<Request>().value_or(Request()).body(), "a");
      EXPECT_EQ(call(kind, "1450", "").code(), 1450);
      EXPECT_EQ(call(kind, "0", "b").code(), 1402);
      EXPECT_EQ(heard_, Strings{});
    }
  }

  const std::shared_ptr<Log> log_ = std::make_shared<Log>();
};
using TwoWayInterceptors = Interceptors;
INSTANTIATE_TEST_SUITE_P(, Interceptors, kEveryProtocol);
INSTANTIATE_TEST_SUITE_P(, TwoWayInterceptors, ::testing::Values("flare", "grpc"));

TEST_P(Interceptors, OnAServerSeeEachStepInOrder) {
  AddToServer();
  ExpectEachStepInOrder();
  EXPECT_EQ(controller_.GetResponseTrailers().TryGet("a"), "seen");
}

TEST_P(Interceptors, OnAClientSeeEachStepInOrder) {
  AddToClient();
  ExpectEachStepInOrder();
}

TEST_P(Interceptors, OnAServerMayRefuseAMessage) {
  AddToServer();
  ExpectRefusalsToEndTheCall();
}

TEST_P(Interceptors, OnAClientMayRefuseAMessage) {
  AddToClient();
  ExpectRefusalsToEndTheCall();
}

TEST_P(Interceptors, OnAServerMayChangeTheStatusButNotToSuccess) {
  AddToServer();
  ExpectTheStatusToChange();
}

TEST_P(Interceptors, OnAClientMayChangeTheStatusButNotToSuccess) {
  AddToClient();
  ExpectTheStatusToChange();
}

TEST_P(Interceptors, ThatThrowOnAServerFailTheCall) {
  AddToServer();
  Serve([](auto*) {});
  Start();
  for (const Kind kind : Kinds()) {
    for (const char* body : {"throw at request", "throw at response"}) {
      const Status failure = Call(kind, body);
      EXPECT_EQ(failure.code(), rpc::STATUS_FAILED);
      EXPECT_EQ(failure.message().find("secret"), std::string::npos);
      EXPECT_EQ(log_->Take().back(), "a end 99");
    }
  }
}

TEST_P(Interceptors, SeeTheMessagesOfAnAsynchronousCall) {
  AddToClient();
  Start();
  flare::testing::EchoService_AsyncStub stub(&channel_);
  EXPECT_EQ(fiber::BlockingGet(stub.Echo(Saying("a response"), &controller_)).error().code(), 1401);
  EXPECT_EQ(controller_.ErrorCode(), 1401);
}

TEST_P(TwoWayInterceptors, SeeAnEarlyReplyOnce) {
  AddToServer();
  Serve([](RpcServerController* controller) { controller->WriteResponseImmediately(); });
  host_.service.download = [](auto&, Writer& writer, auto*) {
    writer.WriteLast({});
    EXPECT_FALSE(writer.Write({}));
  };
  Start();
  for (const Kind kind : Kinds()) {
    EXPECT_TRUE(Call(kind, "hello").ok());
    EXPECT_EQ(log_->Take().size(), 8);
  }
}

TEST_P(TwoWayInterceptors, SeeEveryMessageWhileBothDirectionsRunAtOnce) {
  constexpr size_t kMessages = 200;
  AddToClient();
  Start();
  auto stream = stub_.EchoStreamBoth(&controller_);
  Fiber writing([&] {
    for (size_t i = 0; i != kMessages; ++i) EXPECT_TRUE(stream.second.Write(Saying("hello")));
    stream.second.Close();
  });
  EXPECT_EQ(ReadAll(stream.first).size(), kMessages);
  writing.join();
  EXPECT_FALSE(stream.second.Write({}));
  EXPECT_EQ(log_->Take().size(), 4 * kMessages + 4);
}

}  // namespace
}  // namespace flare::test
