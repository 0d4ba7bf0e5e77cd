// The sums of a convolution whose groups of channels lie within a vector, and of its gradients.
//
// A group has `kWidth` channels, a power of two. Input channel l meets output channel l ^ j for
// each j below that. The sums for each j stay apart until the end, so no tap needs a shuffle.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tarry::cpu {
namespace {  // NOLINT(google-build-namespaces)

TARRY_INLINE Floats exchanged(Floats x, int j) {
  return j == 0 ? x : permute(x, lane_numbers() ^ j);
}

template <int kWidth, int kPoints, int kVectors>
TARRY_INLINE void depthwise_tile(const TapRun& run, int64_t point, int64_t c, auto... count) {
  Floats sums[kPoints][kVectors][kWidth] = {};
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const float* input = run.inputs[tap] + point * run.input_step + c;
#pragma GCC unroll 32
    for (int n = 0; n < kVectors * kWidth * kPoints; ++n) {
      const int v = n / (kWidth * kPoints), j = n / kPoints % kWidth, i = n % kPoints;
      sums[i][v][j] += load(input + i * run.input_step + v * kLanes, count...) *
                       load(run.weights[tap] + j * run.weight_step + c + v * kLanes, count...);
    }
  }
#pragma GCC unroll 32
  for (int n = 0; n < kPoints * kVectors; ++n) {
    const int i = n / kVectors, v = n % kVectors;
#pragma GCC unroll 8
    for (int j = 1; j < kWidth; ++j) sums[i][v][0] += exchanged(sums[i][v][j], j);
    store(run.output + (point + i) * run.output_step + c + v * kLanes, sums[i][v][0], count...);
  }
}

// A few points at a time go through all channels, which reads the image in the order of memory.
template <int kWidth, int kPoints>
TARRY_INLINE void depthwise_points(const TapRun& run, int64_t point) {
  constexpr int kSums = kRegisters / 2 / kWidth,
                kVectors = kSums / kPoints < 4 ? kSums / kPoints : 4;
  for (; point + kPoints <= run.points; point += kPoints) {
    int64_t c = 0;
    for (; c + kVectors * kLanes <= run.channels; c += kVectors * kLanes)
      depthwise_tile<kWidth, kPoints, kVectors>(run, point, c);
    for (; c < run.channels; c += kLanes)
      depthwise_tile<kWidth, kPoints, 1>(run, point, c, least(kLanes, run.channels - c));
  }
  if constexpr (kPoints > 1) depthwise_points<kWidth, kPoints / 2>(run, point);
}

// The copy tells the compiler that the stores leave `run` as it is.
template <int kWidth>
void depthwise_of_width(const TapRun run) {
  constexpr int kSums = kRegisters / 2 / kWidth;
  depthwise_points<kWidth, (kSums < 4 ? kSums : 4)>(run, 0);
}

template <int kWidth, int kTaps>
TARRY_INLINE void depthwise_taps(const TapRun& run, int64_t tap, int64_t c, auto... count) {
  for (; tap + kTaps <= run.taps; tap += kTaps) {
    Floats sums[kTaps * kWidth] = {};
    for (int64_t point = 0; point < run.points; ++point) {
      const Floats grad = load(run.output + point * run.output_step + c, count...);
#pragma GCC unroll 32
      for (int n = 0; n < kTaps * kWidth; ++n) {
        sums[n] += load(run.inputs[tap + n % kTaps] + point * run.input_step + c, count...) *
                   exchanged(grad, n / kTaps);
      }
    }
#pragma GCC unroll 32
    for (int n = 0; n < kTaps * kWidth; ++n) {
      float* const to = run.weights[tap + n % kTaps] + n / kTaps * run.weight_step + c;
      store(to, load(to, count...) + sums[n], count...);
    }
  }
  if constexpr (kTaps > 1) depthwise_taps<kWidth, kTaps / 2>(run, tap, c, count...);
}

template <int kWidth>
void depthwise_weights_of_width(const TapRun& run) {
  constexpr int kTaps = kWidth <= 2 ? 6 : kWidth * 8 <= kRegisters ? 3 : 1;
  int64_t c = 0;
  for (; c + kLanes <= run.channels; c += kLanes) depthwise_taps<kWidth, kTaps>(run, 0, c);
  if (c < run.channels) depthwise_taps<kWidth, kTaps>(run, 0, c, run.channels - c);
}

template <bool kWeights, int kWidth = 1>
void depthwise(const TapRun& run) {
  if constexpr (kWidth < kWidestGroup && 2 * kWidth <= kLanes) {
    if (run.width > kWidth) return depthwise<kWeights, 2 * kWidth>(run);
  }
  kWeights ? depthwise_weights_of_width<kWidth>(run) : depthwise_of_width<kWidth>(run);
}

}  // namespace
}  // namespace tarry::cpu
