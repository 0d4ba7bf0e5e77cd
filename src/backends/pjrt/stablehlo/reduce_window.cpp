// Pooling and scans, both of which are `reduce_window`s.
#include <numeric>

#include "backends/pjrt/stablehlo/primitives.h"
#include "ir/library/pool.h"
#include "ir/library/scan.h"

namespace tarry::pjrt {
namespace {

using ir::PoolAxis;

std::string window_attributes(const LibraryCall& call, const std::vector<PoolAxis>& axes) {
  const auto all = [&](ir::Int PoolAxis::* field) {
    Dims numbers;
    for (const PoolAxis& axis : axes) numbers.push_back((axis.*field).in(call.replayed));
    return numbers;
  };
  return array("window_dimensions", all(&PoolAxis::taps)) + ", " +
         array("window_strides", all(&PoolAxis::stride)) + ", " +
         array("window_dilations", all(&PoolAxis::dilation)) + ", " +
         array("base_dilations", all(&PoolAxis::spread)) + ", " +
         padding(all(&PoolAxis::before), all(&PoolAxis::after));
}

Tensor reduce_windows(const LibraryCall& call, const Tensor& x, const ir::PoolAttrs& attrs,
                      const Dims& dims) {
  return x.writer->op("reduce_window", {x, identity_of(*x.writer, attrs.combine, x.dtype)}, x.dtype,
                      dims, window_attributes(call, attrs.axes), combiner(attrs.combine, x.dtype));
}

Tensors pool(const LibraryCall& call) {
  return {reduce_windows(call, call.inputs[0], call.node.as<ir::PoolAttrs>(),
                         call.dims(call.node.shape))};
}

// Takes two pairs of an element and its position, and returns the one that is chosen.
Tensors choose(const Tensors& in) {
  const Tensor &a = in[0], &i = in[1], &b = in[2], &j = in[3];
  const Tensor if_nan = compare("EQ", a, a) | compare("GT", j, i);
  const Tensor if_number = compare("GT", b, a) | (compare("EQ", b, a) & compare("LT", j, i));
  const Tensor second = (compare("NE", b, b) & if_nan) | if_number;
  return {select(second, b, a), select(second, j, i)};
}

Tensors pool_position(const LibraryCall& call) {
  const Tensor &x = call.inputs[0], positions = convert(call.inputs[1], DType::I32);
  Writer& writer = *x.writer;
  const Tensor least = identity_of(writer, ir::Combine::Max, x.dtype),
               none = positions.like(INT32_MAX);
  const Dims dims = call.dims(call.node.shape);
  return {writer.op_with_results(
      "reduce_window", {x, positions, least, none},
      {{.dtype = x.dtype, .dims = dims}, {.dtype = DType::I32, .dims = dims}},
      window_attributes(call, call.node.as<ir::PoolAttrs>().axes),
      writer.region({least, none, least, none}, choose))[1]};
}

// Each window ends at one element. Compilers run this form in linear time. Eager sums floats in
// float64 on the CPU, and in float32 on a GPU.
Tensors scan(const LibraryCall& call) {
  const Tensor& x = call.inputs[0];
  const auto [combine, axis] = call.node.as<ir::ScanAttrs>();
  const int64_t length = x.dims[axis], inner = count_of({x.dims.begin() + axis + 1, x.dims.end()});
  const bool in_float64 = ir::is_float(x.dtype) && !call.target.is_accelerator;
  const Tensor rows = reshape(in_float64 ? convert(x, DType::F64) : widen(x),
                              {x.count() / length / inner, length, inner});
  const ir::PoolAttrs windows{combine, {{}, {.taps = length, .before = length - 1}, {}}};
  return {
      reshape(elementwise(ir::Op::Cast, x.dtype, {reduce_windows(call, rows, windows, rows.dims)}),
              x.dims)};
}

const LibraryTable kTable = {
    {ir::kPool, pool}, {ir::kPoolPosition, pool_position}, {ir::kScan, scan}};

}  // namespace
}  // namespace tarry::pjrt
