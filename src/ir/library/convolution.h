// A convolution over two or three axes, and its two gradients. Images are [batch, axes...,
// channel], and weights are [out channel, in channel of its group, axes...].
#pragma once

#include "ir/library/matmul.h"

namespace tarry::ir {

// Each shape has one number for each axis.
struct ConvAttrs {
  void print(std::ostream& out, const Node&) const {
    out << " stride=" << stride << " padding=" << padding << " dilation=" << dilation
        << " groups=" << Shape{groups};
  }
  // How much of the unpadded input one output spans.
  Int reach(int axis, Int kernel) const {
    return dilation[axis] * (kernel - 1) + 1 - 2 * padding[axis];
  }
  Int output_size(int axis, Int input, Int kernel) const {
    return (input - reach(axis, kernel)) / stride[axis] + 1;
  }

  Shape stride = {1, 1}, padding = {0, 0}, dilation = {1, 1};
  Int groups = 1;
  // The size of a gradient. With a stride, several sizes fit the same inputs.
  Shape result_size = {};
};

// The three ops differ in which array they compute from the other two.
enum class ConvResult : uint8_t { Output, Input, Weight };

template <ConvResult kResult>
ArrayTypes conv_results(const Node& node) {
  const Value &a = node.inputs[0], &b = node.inputs[1];
  const auto& conv = node.as<ConvAttrs>();
  Shape shape = conv.result_size;
  if (kResult == ConvResult::Weight) {
    for (Int channels : {b.size(-1) / conv.groups, a.size(-1)})
      shape.insert(shape.begin(), channels);
    return {{math_type(a.dtype), shape}};
  }
  if (kResult == ConvResult::Output) {
    shape = {};
    for (int i = 0; i + 2 < a.rank(); ++i)
      shape.push_back(conv.output_size(i, a.size(1 + i), b.size(2 + i)));
  }
  shape.insert(shape.begin(), a.size(0));
  shape.push_back(kResult == ConvResult::Input ? b.size(1) * conv.groups : b.size(0));
  return {{math_type(a.dtype), shape}};
}

inline int64_t conv_work(const Node& node) {
  const Value &a = node.inputs[0], &b = node.inputs[1];
  return numel_hint(a.shape()) * numel_hint(b.shape()) / b.size(0).hint() / kMultiplyAddsPerWork;
}

template <ConvResult kResult>
void conv_reference(Reference& r) {
  constexpr bool kForward = kResult == ConvResult::Output, kWeight = kResult == ConvResult::Weight;
  const Value &a = r.node.inputs[0], &b = r.node.inputs[1];
  const auto& conv = r.node.as<ConvAttrs>();
  const Shape& input = kForward ? a.shape() : kWeight ? b.shape() : r.node.shape;
  const Shape& weight = kWeight ? r.node.shape : b.shape();
  for_each_index(kForward ? r.node.shape : a.shape(), [&](const Index& y) {
    for_each_index({weight.begin() + 1, weight.end()}, [&](const Index& tap) {
      Index w = tap, x = y;
      w.insert(w.begin(), y.back());
      x.back() = y.back() / (weight[0] / conv.groups).hint() * weight[1].hint() + tap[0];
      for (int i = 0; i + 2 < a.rank(); ++i) {
        x[1 + i] = y[1 + i] * conv.stride[i].hint() + tap[1 + i] * conv.dilation[i].hint() -
                   conv.padding[i].hint();
        if (x[1 + i] < 0 || x[1 + i] >= input[1 + i].hint()) return;
      }
      const Index& to = kForward ? y : kWeight ? w : x;
      r.result(0, to) += r.at(a, kForward ? x : y) * r.at(b, kWeight ? x : w);
    });
  });
}

template <ConvResult kResult>
Op define_conv(std::string_view name) {
  return define_library_op({.name = name,
                            .attributes = kAttributes<ConvAttrs>,
                            .results = conv_results<kResult>,
                            .work = conv_work,
                            .reference = conv_reference<kResult>});
}

// Their inputs are (input, weight), (gradient, weight) and (gradient, input).
inline const Op kConv = define_conv<ConvResult::Output>("conv");
inline const Op kConvInputGrad = define_conv<ConvResult::Input>("conv_input_grad");
inline const Op kConvWeightGrad = define_conv<ConvResult::Weight>("conv_weight_grad");

}  // namespace tarry::ir
