// One call of an op, split into its signature's cache key and its run-time tensors and scalars.
#pragma once

#include "runtime/trace/trace.h"
#include "torch/device/generator.h"
#include "torch/signature/op.h"
#include "torch/signature/strides.h"

namespace tarry::aten {

using Arguments = std::span<c10::IValue>;

inline bool is_on_device(const at::Tensor& tensor) {
  return tensor.key_set().has_backend(c10::BackendComponent::PrivateUse1Bit);
}

// Calls `visit` with each defined tensor in the value, which may be a list.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// A copy of the value with each defined tensor replaced.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change);

struct Invocation {
  // With `exact`, the key holds the values of scalars too. The lists keep their capacity.
  void describe(const Op& op, Arguments arguments, bool exact);

  Words key;
  std::vector<const at::Tensor*> tensors;  // the operands: the tensors that are on the device
  Words scalars;
  bool has_host_arrays = false;  // CPU tensors with axes, which no signature describes
  std::shared_ptr<const std::string> declined;  // why the lowering declined, if it did

 private:
  void add(const c10::IValue& value, bool scalar, bool exact);
  void add_tensor(const at::Tensor& tensor, bool exact);
  void add_number(const c10::Scalar& number, c10::ScalarType dtype, int64_t flags, bool exact);
};

// With `complex`, the dtype is that of the parts.
inline c10::ScalarType scalar_type_of(ir::DType dtype, bool complex) {
  const auto real = static_cast<c10::ScalarType>(ops::to_scalar_type(dtype));
  return complex ? c10::toComplexType(real) : real;
}

// Makes a Number again, from the scalars of a record.
c10::IValue number_of(const ops::Arg& arg, const int64_t* scalars);

// The base of `LoweredOp` and `AtenCall`.
struct OpSignature : runtime::Signature {
  // The arguments and their operands. The operands of new results are added after those.
  OpSignature(const Op& op, const Invocation& invocation);

  void add_result(Words sizes, Words strides, c10::ScalarType dtype);
  void finish();

  // How to make one of the op's returns, if it is not an argument.
  struct Return {
    bool list = false;
    std::vector<int> operands = {};  // -1 for an undefined tensor
  };

  const Op& op;
  std::vector<ops::Arg> args;
  std::vector<c10::ScalarType> dtypes;  // of each operand
  Words extents;
  int argument_operands = 0, seed_scalar = 0;
  bool has_complex = false;  // among the arguments
  bool has_flags = false;    // some operand is a negative view, or a conjugate one that is written
  std::vector<int> resized;  // empty `out` tensors that must first take their operand's sizes
  std::vector<Return> returns;

 private:
  ops::Arg parse(const int64_t*& word, const Op::Parameter& parameter, const Words& scalars);
};

using SignaturePtr = std::shared_ptr<const OpSignature>;

}  // namespace tarry::aten
