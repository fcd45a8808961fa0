#include "tests/postgres/cluster.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "flare/base/logging.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfiguration = R"(
listen_addresses = '{}'
port = {}
unix_socket_directories = '{}'
ssl = on
ssl_cert_file = '../server.crt'
ssl_key_file = '../server.key'
fsync = off  # Only processes die here.
shared_buffers = 8MB
dynamic_shared_memory_type = mmap
deadlock_timeout = 20ms
autovacuum = off
log_min_messages = fatal
log_min_error_statement = panic
)";

fs::path NewFolder() {
  std::string path = fs::temp_directory_path() / "flare-postgres-XXXXXX";
  FLARE_CHECK(mkdtemp(path.data()) != nullptr);
  return path;
}

// Debian keeps the server's programs out of the PATH.
std::string Program(const std::string& name) {
  fs::path newest;
  std::error_code missing;
  for (const auto& release : fs::directory_iterator("/usr/lib/postgresql", missing)) {
    if (fs::exists(release.path() / "bin" / name)) newest = std::max(newest, release.path());
  }
  return newest.empty() ? name : (newest / "bin" / name).string();
}

const passwd& Nobody() {
  const passwd* nobody = getpwnam("nobody");
  FLARE_CHECK(nobody != nullptr);
  return *nobody;
}

std::string ReadAll(const fs::path& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

bool HasEnded(pid_t pid) {
  const std::string state = ReadAll(fmt::format("/proc/{}/stat", pid));
  return state.empty() || state.find(") Z ") != std::string::npos;
}

}  // namespace

Cluster::Cluster() : folder_(NewFolder()) {
  std::ofstream(folder_ / "password") << "s3cret";
  if (geteuid() == 0) {
    for (const fs::path& path : {folder_, folder_ / "password"}) {
      FLARE_CHECK(chown(path.c_str(), Nobody().pw_uid, Nobody().pw_gid) == 0);
    }
  }
  const std::string script = fmt::format(
      "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
      "-days 1 -subj /CN=db.test -keyout server.key -out server.crt 2>/dev/null && "
      "{} -D data -U shop --pwfile=password --auth=scram-sha-256 --no-sync --no-locale "
      "--encoding=UTF8 --wal-segsize=1 >/dev/null",
      Program("initdb"));
  FLARE_CHECK_EQ(ChildProcess(AsOwner({"sh", "-c", script})).End(0), 0, "see tools/setup");
  std::ofstream(folder_ / "data/postgresql.conf", std::ios::app)
      << fmt::format(kConfiguration, OwnLoopbackIp(), port_, folder_.string());
  Start();
}

Cluster::~Cluster() {
  if (process_) process_->End(SIGQUIT);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::vector<std::string> Cluster::AsOwner(const std::vector<std::string>& command) const {
  std::vector<std::string> words = {"env", "--chdir", folder_, "setpriv", "--pdeathsig=QUIT"};
  if (geteuid() == 0) {
    words.insert(words.end(), {fmt::format("--reuid={}", Nobody().pw_uid),
                               fmt::format("--regid={}", Nobody().pw_gid), "--clear-groups"});
  }
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

void Cluster::Start() {
  process_.emplace(AsOwner({Program("postgres"), "-D", "data"}));
  const auto is_ready = [this] {
    return ReadAll(folder_ / "data/postmaster.pid").find("\nready") != std::string::npos;
  };
  FLARE_CHECK(Eventually(is_ready), "postgres did not start");
}

void Cluster::Stop() {
  process_->End(SIGINT);
  process_.reset();
}

void Cluster::Kill() {
  Freeze();  // So that it starts no more children, and their ids stay theirs.
  const pid_t server = std::stoi(ReadAll(folder_ / "data/postmaster.pid"));
  std::ifstream list(fmt::format("/proc/{0}/task/{0}/children", server));
  const std::vector<pid_t> children(std::istream_iterator<pid_t>{list}, {});
  for (const pid_t child : children) kill(child, SIGKILL);
  for (const pid_t child : children) FLARE_CHECK(Eventually([&] { return HasEnded(child); }));
  process_.reset();
  // It still says "ready". The server needs the rest of it, to free the old shared memory.
  const std::string lock = ReadAll(folder_ / "data/postmaster.pid");
  std::ofstream(folder_ / "data/postmaster.pid") << lock.substr(0, lock.rfind("ready"));
}

std::string Cluster::Uri(const std::string& settings, const std::string& hosts) const {
  return fmt::format("postgresql://shop:s3cret@{}/postgres?sslmode=disable&gssencmode=disable{}{}",
                     hosts.empty() ? fmt::format("{}:{}", OwnLoopbackIp(), port_) : hosts,
                     settings.empty() ? "" : "&", settings);
}

void WithPostgres::SetUp() {
  ASSERT_TRUE(admin_.Execute("DROP SCHEMA public CASCADE"));
  ASSERT_TRUE(admin_.Execute("CREATE SCHEMA public"));
  ASSERT_TRUE(admin_.Execute(R"(
      CREATE TABLE accounts (id bigint PRIMARY KEY, name text UNIQUE,
                             balance bigint NOT NULL DEFAULT 0 CHECK (balance >= 0)))"));
}

void WithPostgres::TearDown() {
  EXPECT_TRUE(Eventually([this] { return Sessions() == 0; }));
}

postgres::Database WithPostgres::Open(const postgres::Database::Options& options,
                                      const std::string& settings) {
  return *postgres::Database::Open(cluster_->Uri(settings), options);
}

int WithPostgres::Sessions(const std::string& state) const {
  return *admin_.QueryOne<int>(
      "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'flare' AND state LIKE $1",
      state);
}

bool Mentions(const Status& status, const std::string& text) {
  return status.message().find(text) != std::string::npos;
}

}  // namespace flare::test
