// What is known of an overload from its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/ops/lowering.h"

namespace tarry::aten {

struct Op {
  explicit Op(const c10::OperatorHandle& handle);

  struct Parameter {
    bool scalar;    // its type is Scalar, so that even an integer is a run-time value
    bool promotes;  // see ops::Arg
    bool written;
    bool takes_host;  // CPU tensors are uploaded instead of refused
  };

  c10::OperatorHandle handle;
  std::string name;
  std::vector<Parameter> parameters;
  int inputs = 0;             // the parameters before the `out` ones
  std::vector<int> returned;  // for each return, the parameter that it is, or -1
  int generator = -1;         // the parameter
  bool seeded = false, writes = false, copies = false;
  // Whether its result shapes follow from its argument shapes, so that it can run lazily.
  bool deferrable = true;
  // Whether the values of its scalars decide the sizes of its result, as in `range`.
  bool sized_by_scalars = true;
  const ops::Lowering *lowering = nullptr, *complex_lowering = nullptr;
  std::atomic<int64_t>& aten_calls;
  mutable std::atomic<int64_t> lowered_records = 0;
};

}  // namespace tarry::aten
