// Builds a graph along with its inputs, and compares the back end's results with the interpreter's.
#pragma once

#include "ir/expr.h"
#include "support.h"

namespace tarry::test {

using Values = std::vector<double>;

class Program {
 public:
  ir::Value input(const ir::Shape& shape, const Values& values, ir::DType dtype = ir::DType::F32) {
    const ir::Place place = declare(shape, dtype);
    buffers_.back() = to_bytes(dtype, values);
    builder_.freeze(place.node);
    return builder_.read(place);
  }

  // Multiples of an eighth, whose products and sums are exact in any order.
  ir::Value any(const ir::Shape& shape, ir::DType dtype = ir::DType::F32) {
    Values values(ir::numel(shape).hint());
    for (double& value : values) value = (random_.below(17) - 8) / 8.0;
    return input(shape, values, dtype);
  }

  void output(const ir::Value& x) {
    const ir::Place place = declare(x.shape(), x.dtype);
    builder_.write(place, x);
    builder_.keep(place.node);
  }

  Values evaluate(const ir::Value& x) {
    output(x);
    return to_values(x.dtype, interpreted(builder_.finish(), buffers_).back());
  }

  size_t failed_checks() { return ir::interpret(builder_.finish(), buffers_, {}).size(); }

  void compare(double tolerance, const Words& scalars = {}) {
    ir::Graph graph = builder_.finish();
    const Buffers want = interpreted(graph, buffers_, scalars);
    expect_same(run(*compile(graph), {}, buffers_, scalars), want, tolerance);
  }

  // For sizes that the interpreter would take too long for.
  void compare_with_one_thread(int threads, double tolerance = 0, const Words& scalars = {}) {
    ir::Graph graph = builder_.finish();
    const auto executable = compile(graph);
    // The divided run comes first, or it could find the right values in a reused arena.
    const Buffers got = run(*executable, {}, buffers_, scalars, threads);
    expect_same(got, run(*executable, {}, buffers_, scalars, 1), tolerance);
  }

 private:
  void expect_same(const Buffers& got, const Buffers& want, double tolerance) const {
    for (size_t i = 0; i < want.size(); ++i) {
      if (got[i] == want[i]) continue;
      EXPECT_TRUE(same(dtypes_[i], got[i], want[i], tolerance)) << "buffer " << i;
    }
  }

  ir::Place declare(const ir::Shape& shape, ir::DType dtype) {
    const ir::Int bytes = ir::numel(shape) * ir::size_of(dtype);
    dtypes_.push_back(dtype);
    buffers_.emplace_back(bytes.hint());
    return {builder_.declare_buffer(std::ssize(buffers_) - 1, bytes), dtype, ir::row_major(shape)};
  }

  ir::Builder builder_;
  Buffers buffers_;
  std::vector<ir::DType> dtypes_;
  Random random_{0};
};

}  // namespace tarry::test
