// What a back end tells the lowerings of itself, so that each can choose a formula that suits it.
#pragma once

#include "ir/op.h"

namespace tarry::ir {

constexpr int kPackedColumns = 4;

struct Features {
  // A lowering declines if it needs an op that the back end lacks.
  bool (*supports)(Op) = [](Op) { return true; };
  // Whether arithmetic in float64 within a reduction costs little more than reading its input.
  bool cheap_float64 = true;
  // Whether its depthwise convolutions take only float32, and one filter for each channel.
  bool plain_depthwise = true;
  // Whether an ATen call works on its memory, without a transfer.
  bool cheap_calls = true;
  // A last axis of up to this many elements is unrolled, and stored in whole vectors.
  int packed_columns = kPackedColumns;
};

}  // namespace tarry::ir
