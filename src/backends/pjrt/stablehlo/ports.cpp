#include "backends/pjrt/stablehlo/ports.h"

#include <algorithm>

namespace tarry::pjrt {

const Layout* Ports::layout_of(ir::NodeId cell) const {
  if (arguments_.contains(cell)) return interface_.inputs[arguments_.at(cell)].layout;
  const auto found = std::ranges::lower_bound(segment_.cells, cell);
  const size_t place = found - segment_.cells.begin();
  return place < variant_.layouts.size() && *found == cell ? variant_.layouts[place] : nullptr;
}

Tensor Ports::input(ir::NodeId cell, DType dtype, const Dims& dims) {
  const Layout* layout = layout_of(cell);
  if (layout == nullptr) layout = intern({dtype, dims});
  arguments_[cell] = static_cast<int>(interface_.inputs.size());
  interface_.inputs.push_back({cell, layout});
  const Tensor padded =
      writer.argument(layout->dtype, layout->padded_dims(),
                      layout->sharding ? annotator.attribute(layout->sharding)
                                       : annotator.replicated(std::ssize(layout->dims)));
  return slice(padded, Dims(padded.rank()), layout->dims, Dims(padded.rank(), 1));
}

Tensor Ports::number(Number source, DType dtype) {
  (dtype == DType::F64 ? interface_.reals : interface_.integers).push_back(source);
  return writer.scalar_argument(dtype);
}

void Ports::output(ir::NodeId cell, const Tensor& x) {
  const Layout* layout = layout_of(cell);
  const bool keeps_layout = layout != nullptr && layout->dtype == x.dtype;
  if (!keeps_layout) layout = intern({x.dtype, x.dims});
  if (keeps_layout && arguments_.contains(cell)) {
    // Only the partitioner can tell whether the two will have shards of one size.
    const bool may_differ = variant_.target.partitions > 1 && !layout->sharding;
    writer.annotate(arguments_[cell],
                    may_differ
                        ? "jax.buffer_donor = true"
                        : "tf.aliasing_output = " + std::to_string(results_.size()) + " : i32");
  }
  Dims margins = layout->padded_dims();
  std::ranges::transform(margins, layout->dims, margins.begin(), std::minus());
  interface_.outputs.push_back({cell, layout});
  results_.push_back({pad(reshape(x, layout->dims), margins, Dims(margins.size())),
                      annotator.attribute(layout->sharding)});
}

void Ports::report(ir::NodeId check, const Tensor& offender) {
  interface_.checks.push_back(check);
  offenders_.push_back(flatten(offender));
}

Module Ports::finish() && {
  if (!offenders_.empty())
    results_.push_back({concatenate(offenders_, 0), annotator.replicated(1)});
  return {writer.finish(annotator.declarations(), results_, annotator.replicated(1)),
          std::move(interface_), annotator.meshes()};
}

}  // namespace tarry::pjrt
