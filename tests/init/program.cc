#include "tests/init/program.h"

#include <google/protobuf/descriptor.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <utility>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/sanitizers.h"
#include "flare/base/logging.h"
#include "flare/fiber/future.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/init.h"
#include "tests/support/raw_peer.h"

// All that the parent's other threads point to would look leaked in a child.
extern "C" int __lsan_is_turned_off() { return flare::internal::InForkedChild(); }

// Nor can a child have joined those threads. It may start one for its log.
extern "C" const char* __tsan_default_options() { return "report_thread_leaks=0:die_after_fork=0"; }

namespace flare::test {
namespace {

bool OthersSleep() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t thread = std::stoi(task.path().filename());
    if (thread != gettid() && !internal::IsAsleep(thread).value_or(true)) return false;
  }
  return true;
}

// Unlike the real ones, a sanitizer's malloc leaves a child with the locks that other threads held.
// So a fork waits for those threads to rest, unless they keep busy.
void AwaitRest() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  for (int looks = 0; looks < 3 && std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    looks = OthersSleep() ? looks + 1 : 0;
  }
}

[[maybe_unused]] const int registered =
    FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN ? pthread_atfork(AwaitRest, nullptr, nullptr) : 0;

}  // namespace

void RunMain(std::vector<std::string> arguments, const std::function<int(int, char**)>& entry) {
  alarm(kPatience.count());
  arguments.insert(arguments.begin(), "program");
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  exit(Start(static_cast<int>(arguments.size()), argv.data(), entry));
}

int InChild(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child != 0) return AwaitChild(child);
  alarm(kPatience.count());
  body();
  _exit(0);
}

int AwaitChild(pid_t child) {
  FLARE_CHECK(child > 0);
  int status = 0;
  while (waitpid(child, &status, 0) != child) FLARE_CHECK(errno == EINTR);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Words WordsOf(std::string text) {
  Words words;
  words.set_text(std::move(text));
  return words;
}

ParrotServer::ParrotServer(std::function<void(const Words&)> before_reply, const Endpoint& where)
    : before_reply_(std::move(before_reply)) {
  server_.AddService(static_cast<SyncParrot*>(this));
  address_ = server_.ListenOn(where);
  FLARE_CHECK(server_.Start());
}

void ParrotServer::Say(const Words& request, Words* response, RpcServerController* /*call*/) {
  before_reply_(request);
  *response = request;
}

void ParrotServer::Chat(StreamReader<Words> reader, StreamWriter<Words> writer,
                        RpcServerController* /*call*/) {
  while (const auto words = reader.Read()) writer.Write(*words);
}

void CheckEcho(Parrot_SyncStub stub, const std::string& text) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  const auto reply = stub.Say(WordsOf(text), &controller);
  FLARE_CHECK(reply, "{}", reply.error().ToString());
  FLARE_CHECK(reply->text() == text, "{}", reply->text());
}

void CheckRefused(RpcChannel& channel, std::string_view why) {
  const auto check = [&](const Status& status) {
    FLARE_CHECK(status.code() == rpc::STATUS_INVALID_CHANNEL &&
                    status.message().find(why) != std::string::npos,
                "{}", status.ToString());
  };
  check(Parrot_SyncStub(&channel).Say({}).error());
  check(Parrot_SyncStub("flare://127.0.0.1:1").Say({}).error());
  check(fiber::BlockingGet(Parrot_AsyncStub(&channel).Say({})).error());
  check(channel.CallHttp({}).error());

  auto [reader, writer] = Parrot_SyncStub(&channel).Chat();
  FLARE_CHECK(!writer.Write({}) && !reader.Read());
  check(reader.status());

  Words words;
  RpcClientController controller;
  bool done = false;
  channel.CallMethod(Words::descriptor()->file()->service(0)->method(0), &controller, &words,
                     &words,
                     google::protobuf::NewCallback(
                         +[](bool* flag) { *flag = true; }, &done));
  FLARE_CHECK(done && controller.Failed());

  RpcChannel another;
  FLARE_CHECK(!another.Open("flare://127.0.0.1:1"));
  check(another.GetOpenStatus());
}

}  // namespace flare::test
