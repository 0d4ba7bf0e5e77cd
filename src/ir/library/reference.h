// What the interpreter gives to the reference implementation of a library op.
#pragma once

#include <functional>

#include "ir/element.h"
#include "ir/expr.h"

namespace tarry::ir {

// It holds every element of every dtype exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);
using Index = std::vector<int64_t>;

// The element's position in row-major order. Axes of size 1 broadcast.
inline int64_t position_in(const Shape& shape, const Index& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis].hint() + index[axis] % shape[axis].hint();
  }
  return position;
}

// Visits the indices in row-major order.
inline void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  Index index(shape.size());
  for (int64_t left = numel_hint(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis].hint();) {
      index[axis] = 0;
    }
  }
}

inline Number combined(Combine combine, DType dtype, Number a, Number b) {
  if (is_float(dtype)) return combined<double>(combine, a, b);
  return combined(combine, static_cast<int64_t>(a), static_cast<int64_t>(b));
}

struct Reference {
  // Results start as zeros, and are rounded to their dtypes at the end.
  Number& result(int i, const Index& index) { return results[i][position_in(shapes[i], index)]; }

  const Node& node;
  std::function<Number(const Value& input, const Index&)> at;
  std::vector<Shape> shapes = {};  // of the results
  std::vector<std::vector<Number>> results = {};
};

}  // namespace tarry::ir
