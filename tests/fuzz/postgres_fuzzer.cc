// A field from PostgreSQL, read as each type: a time that is accepted can be sent and read again.

#include <cstdint>
#include <string>

#include "flare/base/logging.h"
#include "flare/postgres/error.h"
#include "flare/postgres/internal/values.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {

void Fuzz(std::string_view input) {
  using internal::postgres::DecodeRow;
  using internal::postgres::Field;
  using internal::postgres::Time;

  const std::string text(input);
  const Field field{"column", text, /*is_bytes=*/true};
  (void)DecodeRow<std::string>({&field, 1});
  (void)DecodeRow<int64_t>({&field, 1});
  (void)DecodeRow<double>({&field, 1});
  const Status status(1, text);
  FLARE_CHECK(input.find(postgres::SqlState(status)) != std::string_view::npos);

  const auto time = DecodeRow<Time>({&field, 1});
  if (!time) return;
  const std::string sent = internal::postgres::FormatTime(std::get<Time>(*time));
  const Field again{"column", sent};
  FLARE_CHECK(DecodeRow<Time>({&again, 1}).value() == *time);
}

}  // namespace flare::test
