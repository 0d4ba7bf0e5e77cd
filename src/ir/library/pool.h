// Reductions of sliding windows, for back ends that have them as one op.
//
// `pool` combines the elements of each window. `pool_position` takes a second array, of positions,
// and gives that of each window's maximum: the least among equals, or the greatest among NaNs.
#pragma once

#include "ir/library/reference.h"

namespace tarry::ir {

// How a window slides along one axis. The input's elements are put `spread` apart, and padded.
struct PoolAxis {
  Int taps = 1, stride = 1, dilation = 1, before = 0, after = 0, spread = 1;
};

struct PoolAttrs {
  void print(std::ostream& out, const Node&) const {
    out << name_of(combine);
    for (const PoolAxis& a : axes)
      out << ' ' << Shape{a.taps, a.stride, a.dilation, a.before, a.after, a.spread};
  }
  Combine combine;
  std::vector<PoolAxis> axes;
};

inline ArrayTypes pool_results(const Node& node) {
  Shape shape;
  for (const PoolAxis& a : node.as<PoolAttrs>().axes) {
    const Int last = (node.inputs[0].shape()[shape.size()] - 1) * a.spread + a.before + a.after;
    shape.push_back((last - (a.taps - 1) * a.dilation) / a.stride + 1);
  }
  return {{node.inputs.back().dtype, shape}};
}

template <bool kPosition>
void pool_reference(Reference& r) {
  const Value& x = r.node.inputs[0];
  const auto& attrs = r.node.as<PoolAttrs>();
  Shape taps;
  for (const PoolAxis& a : attrs.axes) taps.push_back(a.taps);
  for_each_index(r.node.shape, [&](const Index& output) {
    Number total = identity<double>(attrs.combine), position = INT32_MAX;
    for_each_index(taps, [&](Index at) {
      for (int i = 0; i < x.rank(); ++i) {
        const PoolAxis& a = attrs.axes[i];
        at[i] = output[i] * a.stride.hint() + at[i] * a.dilation.hint() - a.before.hint();
        if (at[i] < 0 || at[i] % a.spread.hint() != 0) return;
        if ((at[i] /= a.spread.hint()) >= x.size(i).hint()) return;
      }
      const Number element = r.at(x, at), here = r.at(r.node.inputs.back(), at);
      if (std::isnan(element) ? !std::isnan(total) || here > position
                              : element > total || (element == total && here < position))
        position = here;
      total = combined<double>(attrs.combine, total, element);
    });
    r.result(0, output) = kPosition ? position : total;
  });
}

template <bool kPosition>
Op define_pool(std::string_view name) {
  return define_library_op({.name = name,
                            .attributes = kAttributes<PoolAttrs>,
                            .results = pool_results,
                            .reference = pool_reference<kPosition>});
}

inline const Op kPool = define_pool<false>("pool");
inline const Op kPoolPosition = define_pool<true>("pool_position");

// The axes are taken in the order in which they lie, which saves a copy.
inline Value pool(Op op, std::vector<Value> inputs, const PoolAttrs& attrs) {
  const Axes order = stride_order(inputs[0].window);
  Axes back(order.size());
  PoolAttrs ordered{attrs.combine, {}};
  for (int i = 0; i < std::ssize(order); ++i) {
    back[order[i]] = i;
    ordered.axes.push_back(attrs.axes[order[i]]);
  }
  for (Value& input : inputs) input = permute(input, order);
  return permute(library_op(op, std::move(inputs), std::move(ordered))[0], back);
}

}  // namespace tarry::ir
