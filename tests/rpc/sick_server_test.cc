// A channel to real servers, of which one is sick.
#include <fmt/core.h>
#include <glog/logging.h>

#include <array>
#include <atomic>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "flare/base/internal/metric_report.h"
#include "flare/rpc/http_handler.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

constexpr int kCalls = 600;
// Its share would be a third. This leaves room for finding it out, and for the probes.
constexpr int kFewCalls = kCalls / 10;

// -1 if there is no such series.
double MetricOf(std::string_view name, const Endpoint& target) {
  const std::string text = internal::MetricReport::OfProcess().ToText();
  const std::string series =
      fmt::format("flare_client_target_{}{{target=\"{}\"}} ", name, target.ToString());
  const size_t at = text.find(series);
  return at == std::string::npos ? -1 : std::stod(text.substr(at + series.size()));
}

class SickServer : public ::testing::TestWithParam<std::string>, private google::LogSink {
 protected:
  SickServer() { google::AddLogSink(this); }
  ~SickServer() override { google::RemoveLogSink(this); }

  // The servers take turns, so that only ejection can spare the callers.
  Stub Open(const std::string& scheme, const Endpoint& third) {
    for (StreamServer& server : healthy_) server.Start();
    EXPECT_TRUE(channel_.Open(fmt::format("{}://{},{},{}", scheme, healthy_[0].address.ToString(),
                                          healthy_[1].address.ToString(), third.ToString()),
                              {.override_nslb = "+rr"}));
    controller_.SetTimeout(kPatience);
    return Stub(&channel_);
  }
  Stub Open(const std::string& scheme = GetParam()) {
    sick_.Start();
    return Open(scheme, sick_.address);
  }

  int CountFailures(Stub stub) {
    int failures = 0;
    for (int i = 0; i != kCalls; ++i) failures += !stub.Echo({}, &controller_);
    return failures;
  }

  std::string ejections() {
    const std::lock_guard lock(mutex_);
    return ejections_;
  }

  Runtime runtime_{WithWorkers(2, 2)};
  std::array<StreamServer, 2> healthy_;
  StreamServer sick_;
  RpcChannel channel_;
  RpcClientController controller_;

 private:
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    const std::lock_guard lock(mutex_);
    if (std::string_view(message, size).starts_with("Ejected")) ejections_.append(message, size);
  }

  std::mutex mutex_;
  std::string ejections_;
};

INSTANTIATE_TEST_SUITE_P(Protocols, SickServer,
                         ::testing::Values("flare", "baidu-std", "grpc", "http+pb"));

TEST_P(SickServer, IsEjectedAndNamed) {
  sick_.service.unary = [](auto&, auto*, auto* controller) {
    controller->SetFailed(rpc::STATUS_INTERNAL, "disk full");
  };
  const int failures = CountFailures(Open());
  EXPECT_LT(failures, kFewCalls);
  EXPECT_NE(ejections().find(sick_.address.ToString()), std::string::npos) << ejections();
  EXPECT_NE(ejections().find("disk full"), std::string::npos) << ejections();
  EXPECT_EQ(MetricOf("attempts_total", sick_.address), failures);
  EXPECT_EQ(MetricOf("errors_total", sick_.address), failures);
  EXPECT_EQ(MetricOf("ejections_total", sick_.address), 1);
  EXPECT_EQ(MetricOf("ejected", sick_.address), 1);
  EXPECT_EQ(MetricOf("errors_total", healthy_[0].address), 0);
  EXPECT_EQ(MetricOf("ejected", healthy_[0].address), 0);
}

TEST_P(SickServer, IsEjectedForACodeOfTheApplications) {
  sick_.service.unary = [](auto&, auto*, auto* controller) { controller->SetFailed(12345, "no"); };
  EXPECT_LT(CountFailures(Open()), kFewCalls);
}

TEST_P(SickServer, IsEjectedIfItLacksTheService) {
  ProbeServer other;
  other.Start();
  EXPECT_LT(CountFailures(Open(GetParam(), other.address)), kFewCalls);
}

TEST_P(SickServer, IsNotOneThatFailsAsOftenAsItsPeers) {
  std::mt19937 random;  // One call runs at a time.
  sick_.service.unary = healthy_[0].service.unary =
      healthy_[1].service.unary = [&](auto&, auto*, auto* controller) {
        if (random() % 4 != 0) controller->SetFailed("ordinary");
      };
  EXPECT_GT(CountFailures(Open()), kCalls / 2);
  EXPECT_EQ(ejections(), "");
}

using KeyedCalls = SickServer;

TEST_F(KeyedCalls, DoNotBlameAServerForTheRequestsThatItsKeysBring) {
  sick_.service.unary = healthy_[0].service.unary =
      healthy_[1].service.unary = [](const Request& request, auto*, auto* controller) {
        if (request.body() == "0") controller->SetFailed(rpc::STATUS_NOT_FOUND, "no such key");
      };
  Open("flare");
  ASSERT_TRUE(channel_.Open(
      fmt::format("flare://{},{}", healthy_[0].address.ToString(), sick_.address.ToString()),
      {.override_nslb = "+hash"}));
  for (int i = 0; i != kCalls; ++i) {
    const std::string key = std::to_string(i % 2 * i);
    controller_.SetBalancingKey(key);
    EXPECT_EQ(Stub(&channel_).Echo(Saying(key), &controller_).has_value(), key != "0");
  }
  EXPECT_EQ(ejections(), "");
}

using SickStreamServer = SickServer;
INSTANTIATE_TEST_SUITE_P(Protocols, SickStreamServer,
                         ::testing::Values("flare", "grpc", "http+pb"));

TEST_P(SickStreamServer, IsEjectedWhileTheStreamsOfItsPeersGoOn) {
  Event end;
  sick_.service.download = [](auto&, auto&, auto* controller) {
    controller->SetFailed(rpc::STATUS_INTERNAL, "no");
  };
  for (StreamServer& server : healthy_) {
    server.service.download = [&](auto&, Writer& writer, auto*) {
      writer.Write({});
      EXPECT_TRUE(end.Await());
    };
  }
  Stub stub = Open();
  std::vector<StreamReader<Response>> readers;
  for (int i = 0; i != 60; ++i) readers.emplace_back(stub.EchoStreamResponse({})).Read();
  EXPECT_EQ(MetricOf("ejected", sick_.address), 1);
  end.Happen();
  for (auto& reader : readers) ReadAll(reader);
}

using SickHttpServer = SickServer;

TEST_F(SickHttpServer, IsEjectedForItsStatus) {
  const auto answer = [](StreamServer& server, HttpStatus status) {
    server.server.AddHttpHandler("/", NewHttpGetHandler([=](auto&, HttpResponse* response, auto*) {
                                   response->set_status(status);
                                 }));
  };
  for (StreamServer& server : healthy_) answer(server, HttpStatus::OK);
  answer(sick_, HttpStatus::BadGateway);
  Open("http");
  int failures = 0;
  for (int i = 0; i != kCalls; ++i) {
    failures += channel_.CallHttp({}, &controller_)->status() != HttpStatus::OK;
  }
  EXPECT_LT(failures, kFewCalls);
  EXPECT_NE(ejections().find("HTTP 502"), std::string::npos) << ejections();
}

}  // namespace
}  // namespace flare::test
