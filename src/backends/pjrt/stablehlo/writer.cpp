#include "backends/pjrt/stablehlo/writer.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <utility>

#include "ir/element.h"
#include "ir/error.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;

std::string braced(const std::string& attributes) {
  return attributes.empty() ? "" : " {" + attributes + "}";
}

std::string comparison(const std::string& direction, DType dtype) {
  // The type is optional, but without it XLA compares constants as if they had no sign.
  const std::string type = ir::is_float(dtype)      ? "FLOAT"
                           : ir::is_unsigned(dtype) ? "UNSIGNED"
                                                    : "SIGNED";
  return "comparison_direction = #stablehlo<comparison_direction " + direction +
         ">, compare_type = #stablehlo<comparison_type " + type + ">";
}

// Appends the indices at which a part of `operands[0]` starts.
Tensors at_part(Tensors operands, int64_t axis, const Tensor& first) {
  for (int64_t i = 0, rank = operands[0].rank(); i < rank; ++i)
    operands.push_back(i == axis ? first : first.like(0));
  return operands;
}

// The number as `dtype` holds it. MLIR spells infinities and NaNs by their bits.
template <typename Number>
std::string literal(Number number, DType dtype) {
  if (dtype == DType::Bool) return number != 0 ? "true" : "false";
  std::array<char, 32> text{};
  ir::with_element(dtype, [&]<typename Element>(Element) {
    alignas(8) std::array<char, 8> bytes{};
    Element::store(bytes.data(), 0, static_cast<typename Element::Wide>(number));
    const auto held = Element::load(bytes.data(), 0);
    if constexpr (std::is_integral_v<decltype(held)>) {
      std::snprintf(text.data(), text.size(), "%" PRId64, held);
    } else if (std::isfinite(held)) {
      std::snprintf(text.data(), text.size(), "%.*e", dtype == DType::F64 ? 16 : 8, held);
      std::ranges::replace(text, ',', '.');  // whatever the locale
    } else {
      std::snprintf(text.data(), text.size(), "0x%" PRIX64, std::bit_cast<uint64_t>(bytes));
    }
  });
  return text.data();
}

Dims broadcast(std::vector<Tensor>& operands) {
  Dims dims;
  for (const Tensor& x : operands) {
    if (dims.empty()) dims = x.dims;
    for (int64_t axis = 0; axis < x.rank(); ++axis) dims[axis] = std::max(dims[axis], x.dims[axis]);
  }
  for (Tensor& x : operands) x = expand(x, dims);
  return dims;
}

}  // namespace

int64_t count_of(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

Dims dims_of(const ir::Shape& shape, std::span<const int64_t> replayed) {
  Dims dims;
  for (ir::Int size : shape) dims.push_back(size.in(replayed));
  return dims;
}

Tensor Tensor::like(double value) const { return writer->real(value, dtype); }

Tensor Writer::declare(DType dtype, Dims dims) {
  operands_.emplace_back();
  defined_.push_back({this, static_cast<int>(defined_.size()), dtype, std::move(dims)});
  return defined_.back();
}

Tensor Writer::argument(DType dtype, Dims dims, std::string attributes) {
  argument_attributes_.push_back(std::move(attributes));
  return arguments_.emplace_back(declare(dtype, std::move(dims)));
}

void Writer::annotate(int argument, const std::string& attribute) {
  append(argument_attributes_[argument], attribute);
}

Tensor Writer::scalar_argument(DType dtype) {
  ir::ensure(dtype == DType::I64 || dtype == DType::F64, "a scalar is neither i64 nor f64");
  return reshape(scalars_.emplace_back(declare(dtype, {1})), {});
}

Tensor Writer::real(double value, DType dtype) {
  return op("constant", {}, dtype, {},
            "value = dense<" + literal(value, dtype) + "> : " + type_of(dtype));
}

Tensor Writer::integer(int64_t value, DType dtype) {
  return op("constant", {}, dtype, {},
            "value = dense<" + literal(value, dtype) + "> : " + type_of(dtype));
}

std::pair<std::string, std::string> Writer::mention(const std::vector<Tensor>& tensors) {
  std::string names, types;
  for (const Tensor& x : tensors) {
    const bool reshaped = x.dims != defined_[x.id].dims;
    const int id = reshaped ? op("reshape", {defined_[x.id]}, x.dtype, x.dims).id : x.id;
    append(names, "%" + std::to_string(id));
    append(types, type_of(x.dtype, x.dims));
  }
  return {names, types};
}

Tensor Writer::op(const std::string& name, const std::vector<Tensor>& operands, DType dtype,
                  Dims dims, const std::string& attributes, const std::string& region) {
  return op_with_results(name, operands, {{.dtype = dtype, .dims = std::move(dims)}}, attributes,
                         region)[0];
}

Tensors Writer::op_with_results(const std::string& name, const Tensors& operands,
                                const Tensors& types, const std::string& attributes,
                                const std::string& region) {
  const auto [names, operand_types] = mention(operands);
  std::string text = name.find('.') == std::string::npos ? "\"stablehlo." : "\"";
  text += name + "\"(" + names + ")";
  if (!region.empty()) text += " ({" + region + "})";
  text += braced(attributes);
  std::string result_names, result_types;
  for (const Tensor& type : types) append(result_types, type_of(type.dtype, type.dims));
  text += " : (" + operand_types + ") -> " +
          (types.size() == 1 ? result_types : "(" + result_types + ")");
  const auto [entry, is_new] = written_.try_emplace(std::move(text), defined_.size());
  for (size_t i = 0; is_new && i < types.size(); ++i) {
    append(result_names, "%" + std::to_string(declare(types[i].dtype, types[i].dims).id));
    defined_.back().constant = std::ranges::all_of(operands, &Tensor::constant);
    for (const Tensor& operand : operands) operands_.back().push_back(operand.id);
  }
  if (is_new) body_ += "    " + result_names + " = " + entry->first + "\n";
  const auto first = defined_.begin() + entry->second;
  return {first, first + std::ssize(types)};
}

std::string Writer::region(const Tensors& types,
                           const std::function<Tensors(const Tensors&)>& body) {
  std::string outer_body = std::exchange(body_, ""), parameters;
  auto outer_ops = std::exchange(written_, {});
  Tensors arguments;
  for (const Tensor& type : types) {
    const auto [name, its_type] = mention({arguments.emplace_back(declare(type.dtype, type.dims))});
    append(parameters, name + ": " + its_type);
  }
  const auto [names, result_types] = mention(body(arguments));
  written_ = std::move(outer_ops);
  return "^bb0(" + parameters + "):\n" + std::exchange(body_, std::move(outer_body)) +
         "    \"stablehlo.return\"(" + names + ") : (" + result_types + ") -> ()";
}

bool Writer::reads(const Tensor& value, const Tensor& array) const {
  std::vector<bool> needed(defined_.size());
  needed[value.id] = true;
  for (int id = value.id; id > array.id; --id) {
    if (!needed[id]) continue;
    for (int operand : operands_[id]) needed[operand] = true;
  }
  return needed[array.id];
}

std::string Writer::finish(const std::string& declarations, const std::vector<Result>& results,
                           const std::string& attributes_of_scalars) {
  std::vector<Tensor> values;
  std::string returned;
  for (const auto& [value, attributes] : results) {
    values.push_back(value);
    append(returned, type_of(value.dtype, value.dims) + braced(attributes));
  }
  const auto [names, types] = mention(values);

  std::string parameters, prologue;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const auto [name, type] = mention({arguments_[i]});
    append(parameters, name + ": " + type + braced(argument_attributes_[i]));
  }
  for (DType dtype : {DType::I64, DType::F64}) {
    const std::string name = dtype == DType::I64 ? "%integers" : "%reals";
    const std::string type = type_of(dtype, {std::ranges::count(scalars_, dtype, &Tensor::dtype)});
    int64_t taken = 0;
    for (const Tensor& scalar : scalars_) {
      if (scalar.dtype != dtype) continue;
      prologue += "    %" + std::to_string(scalar.id) + " = \"stablehlo.slice\"(" + name + ") {" +
                  array("start_indices", {taken}) + ", " + array("limit_indices", {taken + 1}) +
                  ", " + array("strides", {1}) + "} : (" + type + ") -> " + type_of(dtype, {1}) +
                  "\n";
      ++taken;
    }
    if (taken > 0) append(parameters, name + ": " + type + braced(attributes_of_scalars));
  }
  return "module @tarry {\n" + declarations + "  func.func @main(" + parameters + ") -> (" +
         returned + ") {\n" + prologue + body_ + "    \"func.return\"(" + names + ") : (" + types +
         ") -> ()\n  }\n}\n";
}

std::string type_of(DType dtype, const Dims& dims) {
  std::string type = "tensor<";
  for (int64_t size : dims) type += std::to_string(size) + "x";
  type += dtype == DType::Bool ? "i1" : dtype == DType::U8 ? "ui8" : ir::name_of(dtype);
  return type + ">";
}

void append(std::string& items, const std::string& item) {
  items += (items.empty() ? "" : ", ") + item;
}

std::string list(const Dims& numbers) {
  std::string items;
  for (int64_t number : numbers) append(items, std::to_string(number));
  return items;
}

std::string array(const std::string& name, const Dims& numbers) {
  return name + " = array<i64" + (numbers.empty() ? "" : ": ") + list(numbers) + ">";
}

std::string padding(const Dims& before, const Dims& after) {
  std::string pairs;
  for (size_t i = 0; i < before.size(); ++i) append(pairs, "[" + list({before[i], after[i]}) + "]");
  return "padding = dense<[" + pairs + "]> : " + type_of(DType::I64, {std::ssize(before), 2});
}

Tensor reshape(Tensor x, Dims dims) {
  const int64_t count = x.count();
  x.dims = std::move(dims);
  ir::ensure(x.count() == count, "a reshape changes the number of elements");
  return x;
}

Tensor expand(const Tensor& x, const Dims& dims) {
  Dims kept, axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dims[axis] == 1) continue;
    kept.push_back(x.dims[axis]);
    axes.push_back(axis);
  }
  if (count_of(dims) == x.count()) return reshape(x, dims);
  return x.writer->op("broadcast_in_dim", {reshape(x, kept)}, x.dtype, dims,
                      array("broadcast_dimensions", axes));
}

Tensor transpose(const Tensor& x, const Dims& order) {
  if (std::ranges::is_sorted(order)) return x;
  Dims dims;
  for (int64_t axis : order) dims.push_back(x.dims[axis]);
  return x.writer->op("transpose", {x}, x.dtype, dims, array("permutation", order));
}

Tensor slice(const Tensor& x, const Dims& starts, const Dims& sizes, const Dims& steps) {
  if (sizes == x.dims) return x;
  Dims limits;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    limits.push_back(starts[axis] + (sizes[axis] - 1) * steps[axis] + 1);
  }
  return x.writer->op("slice", {x}, x.dtype, sizes,
                      array("start_indices", starts) + ", " + array("limit_indices", limits) +
                          ", " + array("strides", steps));
}

Tensor part_of(const Tensor& x, int64_t axis, const Tensor& first, int64_t length) {
  if (x.dims[axis] == length) return x;
  Dims dims = x.dims;
  dims[axis] = length;
  return x.writer->op("dynamic_slice", at_part({x}, axis, first), x.dtype, dims,
                      array("slice_sizes", dims));
}

Tensor update_part(const Tensor& x, const Tensor& part, int64_t axis, const Tensor& first) {
  if (x.dims == part.dims) return part;
  return x.writer->op("dynamic_update_slice", at_part({x, part}, axis, first), x.dtype, x.dims);
}

Tensor concatenate(const Tensors& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Dims dims = parts[0].dims;
  dims[axis] = 0;
  for (const Tensor& part : parts) dims[axis] += part.dims[axis];
  return parts[0].writer->op("concatenate", parts, parts[0].dtype, dims,
                             "dimension = " + list({axis}) + " : i64");
}

Tensor pad(const Tensor& x, const Dims& after, const Dims& between) {
  Dims dims = x.dims;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    dims[axis] += after[axis] + (dims[axis] - 1) * between[axis];
  }
  if (dims == x.dims) return x;
  return x.writer->op("pad", {x, x.like(0)}, x.dtype, dims,
                      array("edge_padding_low", Dims(x.rank())) + ", " +
                          array("edge_padding_high", after) + ", " +
                          array("interior_padding", between));
}

Tensor iota(Writer& writer, DType dtype, const Dims& dims, int64_t axis) {
  Dims line(dims.size(), 1);
  line[axis] = dims[axis];
  return reshape(writer.op("iota", {}, dtype, {dims[axis]}, "iota_dimension = 0 : i64"), line);
}

Tensor convert(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == DType::Bool) return compare("NE", x, x.like(0));
  return x.writer->op("convert", {x}, dtype, x.dims);
}

Tensor pointwise(const std::string& name, std::vector<Tensor> operands) {
  const Dims dims = broadcast(operands);
  return operands.back().writer->op(name, operands, operands.back().dtype, dims);
}

Tensor compare(const std::string& direction, const Tensor& a, const Tensor& b) {
  std::vector operands = {a, b};
  const Dims dims = broadcast(operands);
  return a.writer->op("compare", operands, DType::Bool, dims, comparison(direction, a.dtype));
}

std::string op_of(Combine combine, DType dtype) {
  if (dtype == DType::Bool)
    return combine == Combine::Sum || combine == Combine::Max ? "or" : "and";
  return std::array{"", "add", "multiply", "minimum", "maximum"}[static_cast<int>(combine)];
}

std::string combiner(Combine combine, DType dtype) {
  const std::string type = type_of(dtype);
  std::string region = "^bb0(%a: " + type + ", %b: " + type + "): ";
  if (combine != Combine::Assign) {
    region += "%c = \"stablehlo." + op_of(combine, dtype) + "\"(%a, %b) : (" + type + ", " + type +
              ") -> " + type + " ";
  }
  return region + "\"stablehlo.return\"(" + (combine == Combine::Assign ? "%b" : "%c") + ") : (" +
         type + ") -> ()";
}

Tensor identity_of(Writer& writer, Combine combine, DType dtype) {
  if (ir::is_float(dtype)) return writer.real(ir::identity<double>(combine), dtype);
  return writer.integer(
      std::clamp(ir::identity<int64_t>(combine), ir::lowest(dtype), ir::highest(dtype)), dtype);
}

Tensor reduce(Combine combine, const Tensor& x, const Dims& dims) {
  Dims axes, kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    dims[axis] == 1 ? axes.push_back(axis) : kept.push_back(dims[axis]);
  }
  return reshape(x.writer->op("reduce", {x, identity_of(*x.writer, combine, x.dtype)}, x.dtype,
                              kept, array("dimensions", axes), combiner(combine, x.dtype)),
                 dims);
}

Tensors repeat(Writer& writer, int64_t rounds, Tensors state,
               const std::function<Tensors(const Tensors& state, const Tensor& round)>& body) {
  const Tensor zero = writer.integer(0, DType::I32);
  if (rounds <= 1) return rounds == 1 ? body(state, zero) : state;
  ir::ensure(rounds <= INT32_MAX, "a loop has too many rounds");
  state.push_back(zero);
  const std::string goes_on = writer.region(state, [&](const Tensors& now) {
    return Tensors{compare("LT", now.back(), writer.integer(rounds, DType::I32))};
  });
  const std::string round = writer.region(state, [&](const Tensors& now) {
    Tensors next = body({now.begin(), now.end() - 1}, now.back());
    next.push_back(now.back() + zero.like(1));
    return next;
  });
  state = writer.op_with_results("while", state, state, "", goes_on + "}, {" + round);
  state.pop_back();
  return state;
}

}  // namespace tarry::pjrt
