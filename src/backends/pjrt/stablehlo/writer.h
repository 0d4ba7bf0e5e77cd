// Writes one StableHLO function as text. Ops are in MLIR's generic form, which changes least
// from one release of a plugin to the next.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace tarry::pjrt {

using Dims = std::vector<int64_t>;
using ir::DType;

class Writer;

int64_t count_of(const Dims& dims);
Dims dims_of(const ir::Shape& shape, std::span<const int64_t> replayed);

// A value of the function, seen with `dims`. A reshape is written only once an op needs it.
struct Tensor {
  Writer* writer = nullptr;
  int id = 0;
  DType dtype = DType::Opaque;
  Dims dims = {};
  bool constant = false;  // it depends on no argument, so a compiler may work it out

  explicit operator bool() const { return writer != nullptr; }
  int64_t rank() const { return std::ssize(dims); }
  int64_t count() const { return count_of(dims); }
  // A scalar of the same dtype.
  Tensor like(double value) const;
};

using Tensors = std::vector<Tensor>;

class Writer {
 public:
  struct Result {
    Tensor value;
    std::string attributes = {};
  };

  Tensor argument(DType dtype, Dims dims, std::string attributes = "");
  void annotate(int argument, const std::string& attribute);
  // An i64 or an f64. After the other arguments come a vector of all the i64s and one of all the
  // f64s, if there are any.
  Tensor scalar_argument(DType dtype);
  Tensor real(double value, DType dtype);
  Tensor integer(int64_t value, DType dtype);
  // `name` is in the StableHLO dialect unless it says otherwise. A repeated op is written once.
  Tensor op(const std::string& name, const std::vector<Tensor>& operands, DType dtype, Dims dims,
            const std::string& attributes = "", const std::string& region = "");
  // The same for several results, of which `types` has the dtypes and dims.
  Tensors op_with_results(const std::string& name, const Tensors& operands, const Tensors& types,
                          const std::string& attributes, const std::string& region = "");
  // Returns a region with arguments like `types`, whose ops `body` writes. Those may use the values
  // from before it, but the values that they define must not be used after it.
  std::string region(const Tensors& types, const std::function<Tensors(const Tensors&)>& body);
  // Whether `value` is computed from `array`, in whatever shape.
  bool reads(const Tensor& value, const Tensor& array) const;
  std::string finish(const std::string& declarations, const std::vector<Result>& results,
                     const std::string& attributes_of_scalars = "");

 private:
  Tensor declare(DType dtype, Dims dims);
  // The names and the types of the tensors, each list between commas.
  std::pair<std::string, std::string> mention(const std::vector<Tensor>& tensors);

  std::vector<std::vector<int>> operands_;  // by id
  std::vector<Tensor> defined_, arguments_, scalars_;
  std::vector<std::string> argument_attributes_;
  std::unordered_map<std::string, int> written_;
  std::string body_;
};

std::string type_of(DType dtype, const Dims& dims = {});
// Adds an item to a list between commas.
void append(std::string& items, const std::string& item);
std::string list(const Dims& numbers);
// The attribute `name = array<i64: ...>`.
std::string array(const std::string& name, const Dims& numbers);
// The attribute of a convolution or a reduce_window.
std::string padding(const Dims& before, const Dims& after);

Tensor reshape(Tensor x, Dims dims);
inline Tensor flatten(const Tensor& x) { return reshape(x, {x.count()}); }
// `x` is a scalar, or has the rank of `dims`.
Tensor expand(const Tensor& x, const Dims& dims);
Tensor transpose(const Tensor& x, const Dims& order);
Tensor slice(const Tensor& x, const Dims& starts, const Dims& sizes, const Dims& steps);
// `first` is an integer scalar.
Tensor part_of(const Tensor& x, int64_t axis, const Tensor& first, int64_t length);
Tensor update_part(const Tensor& x, const Tensor& part, int64_t axis, const Tensor& first);
Tensor concatenate(const Tensors& parts, int64_t axis);
// With zeros, after each axis and between its elements.
Tensor pad(const Tensor& x, const Dims& after, const Dims& between);
// 0, 1, 2, ... along `axis`, with size 1 on the other axes of `dims`.
Tensor iota(Writer& writer, DType dtype, const Dims& dims, int64_t axis);
Tensor convert(const Tensor& x, DType dtype);
inline Tensor widen(const Tensor& x) { return convert(x, ir::math_type(x.dtype)); }
// XLA's algebraic rules do not see through it.
inline Tensor barrier(const Tensor& x) {
  return x.writer->op("optimization_barrier", {x}, x.dtype, x.dims);
}

// Operands broadcast as in `expand`.
Tensor pointwise(const std::string& name, std::vector<Tensor> operands);
// The direction is such as "LT".
Tensor compare(const std::string& direction, const Tensor& a, const Tensor& b);
inline Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return pointwise("select", {condition, a, b});
}
inline Tensor operator+(const Tensor& a, const Tensor& b) { return pointwise("add", {a, b}); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return pointwise("subtract", {a, b}); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return pointwise("multiply", {a, b}); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return pointwise("divide", {a, b}); }
inline Tensor operator&(const Tensor& a, const Tensor& b) { return pointwise("and", {a, b}); }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return pointwise("or", {a, b}); }
inline Tensor operator^(const Tensor& a, const Tensor& b) { return pointwise("xor", {a, b}); }
inline Tensor shift_down(const Tensor& x, int bits) {
  return pointwise("shift_right_logical", {x, x.like(bits)});
}

std::string op_of(ir::Combine combine, DType dtype);
// The region of a reduction or a scatter.
std::string combiner(ir::Combine combine, DType dtype);
Tensor identity_of(Writer& writer, ir::Combine combine, DType dtype);
// Combines along the axes at which `dims` has a 1.
Tensor reduce(ir::Combine combine, const Tensor& x, const Dims& dims);

// Passes `state` through `body` that many times. `round` is an i32 that counts from 0.
Tensors repeat(Writer& writer, int64_t rounds, Tensors state,
               const std::function<Tensors(const Tensors& state, const Tensor& round)>& body);

}  // namespace tarry::pjrt
