#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "programs/soak.pb.h"

namespace flare::bench {

// The message at `index` of a call. Its bytes differ with the call, the index and the offset.
inline Piece MakePiece(const Plan& plan, uint32_t index) {
  Piece piece;
  *piece.mutable_plan() = plan;
  std::string& data = *piece.mutable_data();
  uint64_t word = plan.id() + index;
  data.resize(plan.piece_bytes() + sizeof word);
  for (size_t at = 0; at < plan.piece_bytes(); at += sizeof word) {
    word = word * 6364136223846793005 + 1;  // Knuth's generator.
    std::memcpy(&data[at], &word, sizeof word);
  }
  data.resize(plan.piece_bytes());
  return piece;
}

inline bool IsPiece(const Piece& piece, const Plan& plan, uint32_t index) {
  return piece.plan().id() == plan.id() && piece.data() == MakePiece(plan, index).data();
}

}  // namespace flare::bench
