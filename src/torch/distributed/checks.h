// Checks a collective's arguments at the call, as Gloo does, so that the group survives a mistake.
// If Gloo found the same mistake later, when the program runs, the group would be aborted.
#pragma once

#include "torch/distributed/channel.h"

namespace tarry::aten {

inline void check_rank(int64_t rank, int ranks) {
  TORCH_CHECK(rank >= 0 && rank < ranks, "tarry: invalid rank ", rank, " in a group of ", ranks);
}

inline void check_tag(int tag) { TORCH_CHECK(tag >= 0, "tarry: a tag must be nonnegative"); }

inline void check_count(size_t given, size_t wanted) {
  TORCH_CHECK(given == wanted, "tarry: this collective takes a list of ", wanted, ", not of ",
              given);
}

inline void check_like(const at::Tensor& tensor, const at::Tensor& model) {
  TORCH_CHECK(tensor.sizes() == model.sizes() && tensor.dtype() == model.dtype(),
              "tarry: this collective needs a ", model.dtype(), " tensor of sizes ", model.sizes(),
              ", not a ", tensor.dtype(), " tensor of sizes ", tensor.sizes());
}

inline void check_pieces(const Tensors& pieces, const at::Tensor& model, int count) {
  check_count(pieces.size(), count);
  for (const at::Tensor& piece : pieces) check_like(piece, model);
}

inline void check_multiple(const at::Tensor& whole, const at::Tensor& piece, int count) {
  TORCH_CHECK_VALUE(whole.numel() == piece.numel() * count && whole.dtype() == piece.dtype(),
                    "tarry: a ", whole.dtype(), " tensor of sizes ", whole.sizes(), " is not ",
                    count, " pieces like a ", piece.dtype(), " tensor of sizes ", piece.sizes());
}

inline void check_one_dtype(const Tensors& tensors) {
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.dtype() == tensors[0].dtype(),
                "tarry: coalesced tensors must have one dtype, but found ", tensors[0].dtype(),
                " and ", tensor.dtype());
  }
}

inline void check_reduction(const Tensors& tensors, const c10d::ReduceOp& op) {
  using c10d::ReduceOp;
  const bool bitwise = op == ReduceOp::BAND || op == ReduceOp::BOR || op == ReduceOp::BXOR;
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(!bitwise || !tensor.is_floating_point(),
                "tarry: a bitwise reduction cannot take a ", tensor.dtype(), " tensor");
  }
}

}  // namespace tarry::aten
