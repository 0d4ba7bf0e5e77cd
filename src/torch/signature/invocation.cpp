#include "torch/signature/invocation.h"

#include <ATen/Context.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/accumulate.h>

#include <bit>

namespace tarry::aten {
namespace {

using Kind = ops::Arg::Kind;

// Each argument starts with one word: its kind, a dtype, these flags, and a count or a value.
enum Flag : uint8_t { kIsTensor = 1, kWeak = 2, kExact = 4, kConjugate = 8, kNegative = 16 };

int64_t head(Kind kind, int64_t count = 0, c10::ScalarType dtype = {}, int64_t flags = 0) {
  return count << 24 | flags << 16 | static_cast<int64_t>(dtype) << 8 | static_cast<int64_t>(kind);
}

constexpr int kKeyHeader = 2, kPrecisionShift = 6;  // among the flags of the header's second word

bool is_unit_alpha(const Op& op, Arguments arguments, size_t i) {
  return i == 2 && op.lowering != nullptr && op.lowering->traits.has_alpha &&
         arguments[i].isInt() && arguments[i].toInt() == 1;
}

// Accelerators follow CUDA's settings. Only `set_float32_matmul_precision` can ask for bfloat16,
// which it notes as a setting of the CPU.
ir::Precision precision_of(const Op& op) {
  const ops::Products products =
      op.lowering != nullptr ? op.lowering->traits.products : ops::Products::None;
  if (products == ops::Products::None) return ir::Precision::Highest;
  const auto kind = products == ops::Products::Matmul ? at::Float32Op::MATMUL : at::Float32Op::CONV;
  const auto setting = [&](at::Float32Backend backend) {
    return at::globalContext().float32Precision(backend, kind);
  };
  if (setting(at::Float32Backend::CUDA) != at::Float32Precision::TF32)
    return ir::Precision::Highest;
  return setting(at::Float32Backend::MKLDNN) == at::Float32Precision::BF16 ? ir::Precision::Medium
                                                                           : ir::Precision::High;
}

// The dtype of the parts, for the complex types that lowerings take.
ir::DType part_of(c10::ScalarType dtype) {
  if (dtype == c10::ScalarType::ComplexFloat) return ir::DType::F32;
  return dtype == c10::ScalarType::ComplexDouble ? ir::DType::F64 : ir::DType::Opaque;
}

}  // namespace

c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor())
    return value.toTensor().defined() ? c10::IValue(change(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, change));
  return list;
}

void Invocation::describe(const Op& op, Arguments arguments, bool exact) {
  key.clear();
  tensors.clear();
  scalars.clear();
  has_host_arrays = false;
  key.push_back(std::bit_cast<int64_t>(&op));
  // In the deterministic mode some kernels refuse to run, and must do so at the call.
  const at::Context& context = at::globalContext();
  const bool strict =
      context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly();
  key.push_back(head(Kind::None, strict ? 1 : 0, c10::get_default_dtype_as_scalartype(),
                     static_cast<int>(precision_of(op)) << kPrecisionShift | (exact ? kExact : 0)));
  for (size_t i = 0; i < arguments.size(); ++i)
    add(arguments[i], op.parameters[i].scalar, exact || is_unit_alpha(op, arguments, i));
}

void Invocation::add(const c10::IValue& value, bool scalar, bool exact) {
  if (value.isTensor()) {
    add_tensor(value.toTensor(), exact);
  } else if (value.isDouble() || (scalar && value.isScalar())) {
    const c10::Scalar number = value.toScalar();
    add_number(number, number.type(), kWeak, exact);
  } else if (value.isInt()) {
    key.push_back(head(Kind::Integer));
    key.push_back(value.toInt());
  } else if (value.isBool()) {
    key.push_back(head(Kind::Flag, value.toBool() ? 1 : 0));
  } else if (value.isList()) {
    key.push_back(head(Kind::List, std::ssize(value.toListRef())));
    for (const c10::IValue& item : value.toListRef()) add(item, scalar, exact);
  } else if (value.isString()) {
    key.push_back(head(Kind::Text, std::ssize(value.toStringRef())));
    key.insert(key.end(), value.toStringRef().begin(), value.toStringRef().end());
  } else {
    key.push_back(head(value.isNone() || value.isGenerator() ? Kind::None : Kind::Other));
  }
}

void Invocation::add_tensor(const at::Tensor& tensor, bool exact) {
  if (!tensor.defined()) {
    key.push_back(head(Kind::None));
  } else if (is_on_device(tensor)) {
    const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    key.push_back(head(Kind::Tensor, std::ssize(sizes), tensor.scalar_type(),
                       (tensor.is_conj() ? kConjugate : 0) | (tensor.is_neg() ? kNegative : 0)));
    for (int64_t size : sizes) key.push_back(size);
    for (int64_t stride : strides) key.push_back(stride);
    tensors.push_back(&tensor);
  } else if (tensor.dim() == 0 && tensor.is_cpu() && !tensor.is_conj() && !tensor.is_neg()) {
    add_number(at::native::_local_scalar_dense_cpu(tensor), tensor.scalar_type(),
               kIsTensor | (tensor.unsafeGetTensorImpl()->is_wrapped_number() ? kWeak : 0), exact);
  } else {
    has_host_arrays = true;
  }
}

void Invocation::add_number(const c10::Scalar& number, c10::ScalarType dtype, int64_t flags,
                            bool exact) {
  const c10::complex<double> value = number.toComplexDouble();
  const int64_t bits = !number.isIntegral(true) ? std::bit_cast<int64_t>(value.real())
                       : number.isUnsigned()    ? static_cast<int64_t>(number.toUInt64())
                                                : number.toLong();
  scalars.push_back(bits);
  if (part_of(dtype) != ir::DType::Opaque) scalars.push_back(std::bit_cast<int64_t>(value.imag()));
  // Other real types cannot be made again from their bits, and no range class covers a complex
  // Scalar.
  const bool is_plain = dtype <= c10::ScalarType::Double || dtype == c10::ScalarType::Bool ||
                        dtype == c10::ScalarType::BFloat16;
  exact = exact || (!is_plain && (part_of(dtype) == ir::DType::Opaque || (flags & kIsTensor) == 0));
  key.push_back(
      head(Kind::Number, ops::range_class(value.real()), dtype, flags | (exact ? kExact : 0)));
  if (exact) key.insert(key.end(), {bits, std::bit_cast<int64_t>(value.imag())});
}

c10::IValue number_of(const ops::Arg& arg, const int64_t* scalars) {
  const auto real = [&](int i) { return std::bit_cast<double>(scalars[arg.index + i]); };
  c10::Scalar value = scalars[arg.index];
  if (ir::is_float(arg.dtype)) value = real(0);
  if (arg.dtype == ir::DType::Bool) value = scalars[arg.index] != 0;
  if (arg.is_complex()) value = c10::complex<double>(real(0), real(1));
  if (!arg.is_tensor) return value;
  at::Tensor tensor = at::scalar_tensor(
      value, scalar_type_of(arg.is_complex() ? arg.part : arg.dtype, arg.is_complex()));
  if (arg.weak) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

OpSignature::OpSignature(const Op& op, const Invocation& invocation) : op(op) {
  static std::atomic<int64_t> next_id = 1;
  id = next_id++;
  name = op.name;
  structure.assign(invocation.key.begin(), invocation.key.begin() + kKeyHeader);
  structure.back() &= 0xffffff;  // programs are the same in the deterministic mode
  precision = static_cast<ir::Precision>(structure.back() >> 16 >> kPrecisionShift);
  const int64_t* word = invocation.key.data() + kKeyHeader;
  for (const Op::Parameter& parameter : op.parameters)
    args.push_back(parse(word, parameter, invocation.scalars));
  argument_operands = static_cast<int>(operands.size());
}

ops::Arg OpSignature::parse(const int64_t*& word, const Op::Parameter& parameter,
                            const Words& scalars) {
  const int64_t first = *word++, count = first >> 24, flags = first >> 16 & 0xff;
  const auto dtype = static_cast<c10::ScalarType>(first >> 8 & 0xff);
  ops::Arg arg{.kind = static_cast<Kind>(first & 0xff), .promotes = parameter.promotes};
  // A number's range decides whether the op is lowered, but not what it is lowered to.
  structure.push_back(arg.kind == Kind::Number ? first & 0xffffff : first);
  if (arg.kind == Kind::Tensor || arg.kind == Kind::Number) {
    arg.dtype = ops::from_scalar_type(static_cast<int>(dtype));
    arg.part = part_of(dtype);
    has_complex = has_complex || arg.is_complex();
  }
  switch (arg.kind) {
    case Kind::Tensor:
      arg.index = static_cast<int>(operands.size());
      operands.push_back({arg.dtype, Words(word, word + count),
                          Words(word + count, word + 2 * count), parameter.written});
      dtypes.push_back(dtype);
      arg.conjugate = flags == kConjugate && arg.is_complex() && !parameter.written;
      has_flags = has_flags || (flags != 0 && !arg.conjugate);
      word += 2 * count;
      break;
    case Kind::Number:
      arg.index = seed_scalar;
      seed_scalar += arg.is_complex() ? 2 : 1;
      arg.is_tensor = (flags & kIsTensor) != 0;
      arg.weak = (flags & kWeak) != 0;
      arg.bits = scalars[arg.index];
      if ((flags & kExact) != 0) {
        arg.bits_index = static_cast<int>(numbers.size());
        numbers.push_back(std::bit_cast<int64_t>(arg.sample()));
        word += 2;
      }
      break;
    case Kind::Integer:
      arg.index = static_cast<int>(numbers.size());
      numbers.push_back(*word++);
      break;
    case Kind::Text:
      arg.text.assign(word, word + count);
      structure.insert(structure.end(), word, word + count);
      word += count;
      break;
    case Kind::List:
      for (int64_t i = 0; i < count; ++i) arg.items.push_back(parse(word, parameter, scalars));
      break;
    default: arg.index = static_cast<int>(count);
  }
  return arg;
}

void OpSignature::add_result(Words sizes, Words strides, c10::ScalarType dtype) {
  operands.push_back({ops::from_scalar_type(static_cast<int>(dtype)), std::move(sizes),
                      std::move(strides), true, false});
  dtypes.push_back(dtype);
}

void OpSignature::finish() {
  // A program knows of an ATen call only which operands it writes, and how many scalars it has.
  if (!lowered) structure = {0, seed_scalar + (op.seeded ? 2 : 0)}, numbers.clear();
  for (size_t i = 0; i < operands.size(); ++i) {
    extents.push_back(extent_of(operands[i]));
    operands[i].bytes = c10::multiply_integers(operands[i].sizes) *
                        static_cast<int64_t>(c10::elementSize(dtypes[i]));
    structure.push_back(
        head(Kind::Flag, std::ssize(operands[i].sizes), dtypes[i], operands[i].written ? 1 : 0));
  }
  form = WordsHash()(structure);
}

}  // namespace tarry::aten
