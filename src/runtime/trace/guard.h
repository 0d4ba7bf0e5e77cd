// A guard makes a group of ops depend on some buffers, although not all of the ops read them.
//
// An optimizer's step is such a group: eager never reaches it after a bad batch, so its weight
// decay and momentum must be skipped along with the ops that read the gradients. The guard is an
// empty buffer that is poisoned if any source is, and on which all the group's records depend.
#pragma once

#include "runtime/trace/signature.h"

namespace tarry::runtime {

// The op that creates a guard, its last operand, from the other operands. It computes nothing.
struct GuardSignature : Signature {
  explicit GuardSignature(int64_t sources) {
    constexpr int64_t kKind = int64_t{1} << 62;  // beyond the ids and structures of all other ops
    id = kKind + sources;
    name = "start of an optimizer's step";
    lowered = is_guard = true;
    operands.assign(sources, {ir::DType::Opaque, {}, {}});
    operands.push_back({ir::DType::Opaque, {}, {}, true, false});
    structure = {id};
    form = WordsHash()(structure);
  }

  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {}
  void call(const CallArguments&) const override {}
};

}  // namespace tarry::runtime
