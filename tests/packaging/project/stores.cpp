// Uses both optional libraries, and connects to nothing.
#include "flare/postgres/database.h"
#include "flare/redis/client.h"

int main() {
  const flare::redis::Client redis("no uri");
  return flare::postgres::Database::Open("postgresql:///shop") ? 0 : 1;
}
