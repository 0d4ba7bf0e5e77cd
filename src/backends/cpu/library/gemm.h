// Matrix products in float32, blocked for the caches. Convolution and attention are built on them.
#pragma once

#include <functional>

#include "backends/cpu/library/simd.h"
#include "backends/cpu/thread_pool.h"

namespace tarry::cpu {

const Simd& simd();

// Elements that are not laid out by two strides, such as the patches of an image.
class Source {
 public:
  virtual ~Source() = default;
  virtual void copy(Range rows, Range columns, float* to, int64_t ld) const = 0;
};

// An operand in one of three forms: strided, a source, or (for B) packed in panels.
struct Matrix {
  static Matrix of(const float* data, int64_t row_stride, int64_t column_stride = 1) {
    return {{reinterpret_cast<const char*>(data), ir::DType::F32, row_stride, column_stride}};
  }
  Matrix from(int64_t row, int64_t column) const;
  Matrix transposed() const;
  void copy(Range rows, Range columns, float* to, int64_t ld, bool pad) const;

  Strided strided{};
  const Source* source = nullptr;
  const float* panels = nullptr;  // [column / panel_width][panel_rows][column % panel_width]
  int64_t panel_rows = 0;
  int64_t first_row = 0;  // of a source or of panels
};

// Called on each finished block of C, while it is in the cache.
struct Epilogue {
  void operator()(Range rows, Range columns) const {
    if (run) run(rows, columns);
  }

  std::function<void(Range rows, Range columns)> run = nullptr;
  const float* companion = nullptr;  // an operand of its own that is laid out like C
};

struct Product {
  Matrix a, b;
  float* c;
  int64_t ldc;
  int64_t rows, columns, depth;
  bool accumulate = false;
  Epilogue epilogue = {};
  bool paired = false;  // the elements of A and B are pairs: see paired.h
};

// For fetching a range of memory in the course of a PanelProduct of these sizes.
Upcoming evenly(const void* data, int64_t bytes, int64_t rows, int64_t depth);

// Scratch memory that one thread needs.
int64_t workspace_bytes();
int64_t panels_bytes(int64_t rows, int64_t columns);
void pack_panels(const Matrix& b, int64_t rows, int64_t columns, float* panels, int threads);

void multiply(const Product& product, char* workspace);
void multiply_part(const Product& product, Range rows, Range columns, char* workspace);
// `product(i)` gives each of `count` products of equal sizes. `workspace` has room for all threads.
void multiply_all(int64_t count, const std::function<Product(int64_t)>& product, int threads,
                  char* workspace);

}  // namespace tarry::cpu
