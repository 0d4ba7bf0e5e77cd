#include "torch/ops/lowering.h"

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "torch/ops/elementwise.h"

namespace tarry::ops {
namespace {

using Kind = Arg::Kind;
using c10::ScalarType;

constexpr std::array kScalarTypes = {ScalarType::Bool,  ScalarType::Byte,     ScalarType::Char,
                                     ScalarType::Short, ScalarType::Int,      ScalarType::Long,
                                     ScalarType::Half,  ScalarType::BFloat16, ScalarType::Float,
                                     ScalarType::Double};

bool fits(double value, DType dtype) {
  if (dtype == DType::Bool || dtype == DType::F64) return true;
  if (!is_float(dtype))
    return value >= static_cast<double>(lowest(dtype)) &&
           value <= static_cast<double>(highest(dtype));
  return !std::isfinite(value) || std::abs(value) <= largest(dtype);
}

int category(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

int wrapped(Int axis, int rank) {
  const int64_t given = axis.fixed(), count = std::max(rank, 1);
  require(given >= -count && given < count);
  return static_cast<int>(given < 0 ? given + count : given);
}

}  // namespace

std::vector<Lowering>& Table::all() {
  static auto* const entries = new std::vector<Lowering>();
  return *entries;
}

int range_class(double value) {
  if (value >= 0 && value <= INT8_MAX) return value == 0 ? 0 : value <= 1 ? 1 : 2;
  int bits = (value < 0 ? 4 : 8) | (std::isfinite(value) ? 0 : 1);
  for (int dtype = 0; dtype < static_cast<int>(DType::F64); ++dtype)
    bits = bits << 1 | int{fits(value, DType(dtype))};
  return bits;
}

DType from_scalar_type(int64_t code) {
  return static_cast<DType>(std::ranges::find(kScalarTypes, static_cast<ScalarType>(code)) -
                            kScalarTypes.begin());
}

int to_scalar_type(DType dtype) {
  return static_cast<int>(kScalarTypes.at(static_cast<int>(dtype)));
}

Place as_pairs(Place place, DType part) {
  ir::Window& window = place.window;
  for (Int& stride : window.strides) stride *= 2;
  window.offset *= 2;
  window.sizes.push_back(2);
  window.strides.push_back(1);
  place.dtype = part;
  return place;
}

DType promote(DType a, DType b) {
  require(a != DType::Opaque && b != DType::Opaque,
          "an operand has a dtype that only ATen calls handle");
  return from_scalar_type(static_cast<int>(
      c10::promoteTypes(ScalarType(to_scalar_type(a)), ScalarType(to_scalar_type(b)))));
}

std::string Args::describe_dtype(int i) const {
  if (args_[i].kind == Kind::None) return "is None";
  if (args_[i].dtype == DType::Opaque) return "has a dtype that only ATen calls handle";
  return "has dtype " + std::string(name_of(args_[i].dtype));
}

Value Args::tensor(int i) const {
  const Arg& arg = args_[i];
  require_dtype(
      i, (arg.kind == Kind::Tensor || arg.kind == Kind::Number) && arg.dtype != DType::Opaque);
  if (arg.kind == Kind::Tensor) return read(place(i));
  return cast(
      param(context_.first_scalar + arg.index, is_float(arg.dtype) ? DType::F64 : DType::I64),
      arg.dtype);
}

Value Args::floats(int i, DType dtype) const {
  require_dtype(i, is_float(args_[i].dtype));
  if (dtype != DType::Opaque && dtype != args_[i].dtype)
    decline(describe_dtype(i) + ", not " + std::string(name_of(dtype)), position(i));
  return tensor(i);
}

Value Args::indices(int i) const {
  require_dtype(i, args_[i].dtype == DType::I64 || args_[i].dtype == DType::I32);
  return cast(tensor(i), DType::I64);
}

Value Args::pairs(int i) const { return read(as_pairs(place(i), args_[i].part)); }

Value Args::part(int i, int which) const {
  return param(context_.first_scalar + args_[i].index + which, DType::F64);
}

const Shape& Args::shape(int i) const {
  static const Shape kScalar;
  return args_[i].kind == Kind::Tensor ? place(i).shape() : kScalar;
}

DType Args::dtype(int i) const {
  require_dtype(i, args_[i].dtype != DType::Opaque);
  return args_[i].dtype;
}

Value Args::scalar(int i, DType dtype) const {
  require(i, shape(i).empty(), "is not a scalar");
  if (is_number(i) && !fits(args_[i].sample(), dtype))
    decline("is out of the range of " + std::string(name_of(dtype)), position(i));
  return cast(tensor(i), dtype);
}

bool Args::equals(int i, double value) const {
  ensure(args_[i].bits_index >= 0, "the op does not watch its scalars");
  return context_.numbers[args_[i].bits_index] == std::bit_cast<int64_t>(value);
}

DType Args::promoted(int count) const {
  // Tensors with axes rank above those without, and those above Python's numbers.
  std::array<std::optional<DType>, 3> by_rank;
  for (int i = 0; i < count; ++i) {
    if (!has(i) || !args_[i].promotes) continue;
    std::optional<DType>& type = by_rank[args_[i].weak ? 2 : shape(i).empty() ? 1 : 0];
    const DType own = args_[i].weak && is_float(dtype(i)) ? default_float() : dtype(i);
    type = promote(type.value_or(own), own);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& type : by_rank) {
    if (type && (!result || category(*type) > category(*result))) result = type;
  }
  ir::require(result.has_value());
  return result.value_or(DType::Opaque);
}

Shape Args::integers(int i) const {
  const Args items = list(i);
  Shape values;
  for (int k = 0; k < items.count(); ++k) values.push_back(items.integer(k));
  return values;
}

Shape Args::integers(int i, int count) const {
  Shape values = integers(i);
  if (values.size() == 1) values.resize(count, values[0]);
  require(i, std::ssize(values) == count, "does not have one item for each axis");
  return values;
}

DType Args::dtype_or(int i, DType otherwise) const {
  const DType dtype = has(i) ? from_scalar_type(integer(i).fixed()) : otherwise;
  require(i, dtype != DType::Opaque, "asks for a dtype that only ATen calls handle");
  return dtype;
}

int Args::axis(int i, int rank) const { return wrapped(integer(i), rank); }

Axes Args::axes(int i, int rank) const {
  const Shape given = !has(i)                       ? Shape()
                      : args_[i].kind == Kind::List ? integers(i)
                                                    : Shape{integer(i)};
  Axes axes;
  for (Int axis : given) axes.push_back(wrapped(axis, rank));
  std::ranges::sort(axes);
  ir::require(std::ranges::adjacent_find(axes) == axes.end());
  return axes.empty() || rank == 0 ? all_axes(rank) : axes;
}

Value Args::random_bits(const Shape& shape) const {
  return elementwise(Op::Philox, {element_numbers(shape) + random_counter(), random_key()});
}

void Args::write(int i, const Value& value) const {
  require(i, args_[i].kind == Kind::Tensor, "is not a tensor on the device");
  const Place& place = context_.places[args_[i].index];
  context_.written.push_back(place.node);
  ops::write(place, value);
}

Place Args::result(const Shape& shape, DType dtype) const {
  return context_.destinations.empty() ? scratch(shape, dtype) : context_.destinations[0];
}

Int Args::length_from_scalars(int64_t length) const {
  return context_.destinations.empty() ? length : context_.destinations[0].size(0);
}

}  // namespace tarry::ops
