#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "flare/init.h"
#include "flare/postgres/database.h"
#include "tests/support/child_process.h"

namespace flare::test {

// A real PostgreSQL, on a loopback port and in a folder of its own. It wants a password, and offers
// TLS for the name db.test. Under root it runs as nobody.
class Cluster {
 public:
  Cluster();
  ~Cluster();

  // Returns once it takes connections.
  void Start();
  // Disconnects its clients, and stops.
  void Stop();
  // Ends all of its processes without warning.
  void Kill();
  // Stops only the process that takes connections and cancellations from running.
  void Freeze() const { process_->Freeze(); }
  void Thaw() const { process_->Thaw(); }

  // Without TLS, unless `settings` say otherwise. The host defaults to its address.
  std::string Uri(const std::string& settings = "", const std::string& hosts = "") const;
  uint16_t port() const { return port_; }
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::vector<std::string> AsOwner(const std::vector<std::string>& command) const;

  const uint16_t port_ = UnusedPort();
  const std::filesystem::path folder_;
  std::optional<ChildProcess> process_;
};

// Each test has an empty database with a table of accounts, and must leave no connection behind.
class WithPostgres : public testing::Test {
 protected:
  static void SetUpTestSuite() { cluster_.emplace(); }
  static void TearDownTestSuite() { cluster_.reset(); }
  void SetUp() override;
  void TearDown() override;

  static postgres::Database Open(const postgres::Database::Options& options = {},
                                 const std::string& settings = "");

  // How many sessions of Open's databases the server has, of those whose state is like `state`.
  int Sessions(const std::string& state = "%") const;

  static inline std::optional<Cluster> cluster_;
  const Runtime runtime_{{.concurrency_hint = 2, .max_spare_workers = 0}};  // None may be held.
  const postgres::Database admin_ = Open({}, "application_name=admin");
};

bool Mentions(const Status& status, const std::string& text);

}  // namespace flare::test
