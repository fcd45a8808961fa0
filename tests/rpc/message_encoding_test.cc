#include "flare/rpc/internal/call/message_encoding.h"

#include <google/protobuf/descriptor.pb.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

TEST(Payload, LendsEveryLargeStringAndKeepsTheBytesInOrder) {
  constexpr size_t kLarge = 70'000;
  std::minstd_rand random(1);
  for (int round = 0; round < 100; ++round) {
    google::protobuf::FileDescriptorProto message;
    size_t large = 0;
    for (size_t strings = random() % 12; strings != 0; --strings) {
      const size_t size = random() % 4 == 0 ? kLarge + random() % 300'000 : random() % 60'000;
      message.add_message_type()->set_name(std::string(size, static_cast<char>('a' + strings)));
      large += size >= kLarge;
    }
    Payload payload;
    ASSERT_TRUE(payload.Encode(message, Encoding::kBinary).ok());
    NoncontiguousBuffer frame = CreateBufferSlow("head");
    std::vector<Loan> loans;
    payload.AppendTo(&frame, &loans);

    EXPECT_EQ(loans.size(), large) << round;
    std::string bytes = FlattenSlow(frame);
    for (; !loans.empty(); loans.pop_back()) bytes.insert(loans.back().offset, loans.back().bytes);
    ASSERT_TRUE(bytes == "head" + message.SerializeAsString()) << round;
  }
}

}  // namespace
}  // namespace flare::internal
