// The sums of a depthwise convolution and of its gradients.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

template <int kPoints>
TARRY_INLINE void depthwise_points(const TapRun& run, int64_t point) {
  for (int64_t c = 0; c < run.channels; c += kLanes) {
    const int64_t count = least(kLanes, run.channels - c);
    Floats sums[kPoints] = {};
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      const Floats weight = load(run.weights[tap] + c, count);
      const float* input = run.inputs[tap] + point * run.input_step + c;
#pragma GCC unroll 8
      for (int i = 0; i < kPoints; ++i) sums[i] += load(input + i * run.input_step, count) * weight;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPoints; ++i)
      store(run.output + (point + i) * run.output_step + c, sums[i], count);
  }
}

inline void depthwise(const TapRun& run) {
  int64_t point = 0;
  for (; point + 8 <= run.points; point += 8) depthwise_points<8>(run, point);
  for (; point + 4 <= run.points; point += 4) depthwise_points<4>(run, point);
  for (; point < run.points; ++point) depthwise_points<1>(run, point);
}

template <int kTaps>
TARRY_INLINE void depthwise_taps(const TapRun& run, int64_t tap, int64_t c, int64_t count) {
  Floats sums[kTaps] = {};
  for (int64_t point = 0; point < run.points; ++point) {
    const Floats grad = load(run.output + point * run.output_step + c, count);
#pragma GCC unroll 8
    for (int i = 0; i < kTaps; ++i)
      sums[i] += load(run.inputs[tap + i] + point * run.input_step + c, count) * grad;
  }
#pragma GCC unroll 8
  for (int i = 0; i < kTaps; ++i)
    store(run.weights[tap + i] + c, load(run.weights[tap + i] + c, count) + sums[i], count);
}

inline void depthwise_weights(const TapRun& run) {
  for (int64_t c = 0; c < run.channels; c += kLanes) {
    const int64_t count = least(kLanes, run.channels - c);
    int64_t tap = 0;
    for (; tap + 6 <= run.taps; tap += 6) depthwise_taps<6>(run, tap, c, count);
    for (; tap + 3 <= run.taps; tap += 3) depthwise_taps<3>(run, tap, c, count);
    for (; tap < run.taps; ++tap) depthwise_taps<1>(run, tap, c, count);
  }
}

}  // namespace
}  // namespace tarry::cpu
