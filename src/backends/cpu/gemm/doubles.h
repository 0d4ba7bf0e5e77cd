// A float64 matrix as one of floats with twice the columns, so that packing can move it.
#pragma once

#include "backends/cpu/exec/transpose.h"
#include "backends/cpu/gemm/gemm.h"

namespace tarry::cpu {

class InWords : public Source {
 public:
  explicit InWords(const Matrix& doubles) : doubles_(doubles) {}

  // The result may refer to this object.
  Matrix matrix() const {
    const Strided& from = doubles_.strided;
    if (from.column_stride != 1) return {.strided = from, .source = this};
    return {{from.data, ir::DType::F32, 2 * from.row_stride, 1}};
  }

  void copy(Range rows, Range columns, float* to, int64_t ld) const override {
    const Strided from = doubles_.from(rows.begin, columns.begin / 2).strided;
    const int64_t run = from.row_stride == 1 ? 16 : 1;
    for_blocks({0, rows.size()}, run, [&](Range some) {
      transpose(from.data + 8 * some.begin * from.row_stride, 8 * from.column_stride,
                reinterpret_cast<char*>(to + some.begin * ld), 4 * ld, some.size(),
                columns.size() / 2, 8);
    });
  }

 private:
  Matrix doubles_;
};

}  // namespace tarry::cpu
