#include "random_graph.h"

#include <array>

#include "ir/expr.h"
#include "ir/library/matmul.h"
#include "ir/library/scan.h"

namespace tarry::test {
namespace {

using namespace ir;

// How much of each of the three sizes an array takes.
enum class Part : uint8_t { All, AllButOne, Half, One };
using Parts = std::array<Part, 3>;
constexpr Parts kEverything = {Part::All, Part::All, Part::All};
constexpr int kScalars = 4;

// Each draw has a statement of its own, as C++ leaves the order of arguments open.
class Generator {
 public:
  Generator(uint64_t seed, const Shape& sizes, RandomGraph::Writes writes, RandomGraph& result)
      : random_(seed), data_(seed + 1), sizes_(sizes), writes_(writes), result_(result) {}

  void generate() {
    for (int i = 0; i < kScalars; ++i) result_.scalars.push_back(data_.below(7) - 3);
    for (int i = 0; i < 4; ++i) add_buffer(false);
    builder_.freeze(arrays_[0].node);
    for (int ops = 2 + random_.below(8); ops > 0; --ops) {
      random_.one_in(3) ? add_buffer(true) : change(arrays_[1 + random_.below(arrays_.size() - 1)]);
    }
    change(arrays_[1]);
    for (int i = 1; i < 4; ++i) {
      builder_.keep(arrays_[i].node);
      result_.with_dead_nodes.outputs.push_back(builder_.flush(arrays_[i].node));
    }
    for (NodeId id = 0; id < builder_.size(); ++id) {
      result_.with_dead_nodes.nodes.push_back(builder_[id]);
    }
    result_.graph = builder_.finish();
  }

 private:
  DType any_dtype() {
    using enum DType;
    return random_.pick({F32, F32, F32, F32, F64, BF16, F16, I64, I32, I8, U8});
  }

  Part any_part() {
    return random_.pick({Part::All, Part::All, Part::All, Part::AllButOne, Part::Half, Part::One});
  }

  Int extent(int axis, Part part) const {
    const Int size = sizes_[axis];
    return part == Part::All         ? size
           : part == Part::AllButOne ? size - 1
           : part == Part::Half      ? size / 2
                                     : 1;
  }

  Shape shape_of(const Parts& parts) const {
    return {extent(0, parts[0]), extent(1, parts[1]), extent(2, parts[2])};
  }

  Value part_of(Value x, const Parts& parts) {
    for (int axis = 0; axis < 3; ++axis) {
      if (parts[axis] == Part::All) continue;
      x = slice(x, axis, random_.below(2), extent(axis, parts[axis]),
                parts[axis] == Part::Half ? 2 : 1);
    }
    return x;
  }

  Place window_of(Place array, const Parts& parts) {
    if (random_.one_in(5)) array.window = laid_out(sizes_, random_.order(3));
    return part_of(array, parts);
  }

  void add_buffer(bool temporary) {
    const DType dtype = any_dtype();
    const Window window =
        random_.one_in(2) ? row_major(sizes_) : laid_out(sizes_, random_.order(3));
    const int64_t index = temporary ? kScratchBuffer : std::ssize(result_.buffers);
    const Place array{builder_.declare_buffer(index, numel(sizes_) * size_of(dtype)), dtype,
                      window};
    if (temporary) {
      write(array, value(kEverything, dtype, 2));
    } else {
      result_.dtypes.push_back(dtype);
      result_.buffers.push_back(whole_numbers(dtype, numel(sizes_).hint(), data_));
    }
    arrays_.push_back(array);
  }

  void write(const Place& place, const Value& x) {
    const Axes order = random_.order(3);
    builder_.write(permute(place, order), permute(x, order));
    if (writes_ == RandomGraph::Writes::Stored) builder_.flush(place.node);
  }

  void change(const Place& array) {
    const Parts parts = random_.one_in(2) ? kEverything : Parts{any_part(), any_part(), any_part()};
    if (!random_.one_in(5)) {
      const Place place = window_of(array, parts);
      return write(place, value(parts, array.dtype, random_.below(4)));
    }
    // As in an op, what is scattered has been computed before the old contents are touched.
    const Value x = copy(small(value(parts, array.dtype, 1)));
    const Value index = copy(indices(parts));
    const Combine combine = random_.pick(
        {Combine::Assign, Combine::Max, is_half(array.dtype) ? Combine::Min : Combine::Sum});
    builder_.scatter(rows_of(window_of(array, {Part::All, parts[1], parts[2]}), parts), {index}, x,
                     combine);
  }

  Value rows_of(const Value& x, const Parts& parts) const {
    return expand_after(unsqueeze(x, 1), 1, shape_of(parts));
  }

  Value indices(const Parts& parts) {
    const Parts varying = random_.one_in(2) ? parts : Parts{parts[0], Part::One, Part::One};
    return abs(value(varying, DType::I64, 1)) % size_value(sizes_[0]);
  }

  // Keeps sums exact, whatever their order.
  static Value small(const Value& x) { return x % 7; }

  Value leaf(Parts parts) {
    switch (random_.below(12)) {
      case 0: return param(random_.below(kScalars), DType::I64);
      case 1: return size_value(sizes_[random_.below(3)]);
      case 2: return small(element_numbers(shape_of(parts)));
      case 3: parts[random_.below(3)] = Part::One; break;
      default: break;
    }
    const Place array = random_.one_in(3) ? arrays_.back() : arrays_[random_.below(arrays_.size())];
    return builder_.read(window_of(array, parts));
  }

  Value reduction(Parts parts, DType dtype, int depth) {
    const bool reused = random_.one_in(2);
    Axes axes;
    for (int axis = 0, mask = 1 + random_.below(7); axis < 3; ++axis) {
      if ((mask >> axis & 1) == 0) continue;
      axes.push_back(axis);
      if (!reused) parts[axis] = any_part();
    }
    const Value x = small(value(parts, math_type(dtype), depth));
    const Value total = small(
        reduce(random_.pick({Combine::Sum, Combine::Sum, Combine::Max, Combine::Min}), x, axes));
    return reused ? x - total : total;
  }

  Value products(const Parts& parts, int depth) {
    const Parts inner = {parts[0], any_part(), parts[2]};
    const Value x = small(value(parts, DType::F32, depth));
    const Value y = small(value(inner, DType::F32, 0));
    const Value scores = small(matmul(x, transpose(y, 1, 2)));
    return small(matmul(scores, y));
  }

  Value unconverted(const Parts& parts, DType dtype, int depth) {
    if (depth-- == 0) return leaf(parts);
    switch (random_.below(14)) {
      case 0:
      case 1:
      case 2: return reduction(parts, dtype, depth);
      case 3: return products(parts, depth);
      case 4: return part_of(value(kEverything, dtype, depth), parts);
      case 5: return value(parts, any_dtype(), depth);
      default: break;
    }
    const Value x = value(parts, dtype, depth);
    switch (random_.below(9)) {
      case 0: return reshape(permute(x, random_.order(3)), x.shape());
      case 1: return small(scan(Combine::Sum, widen(small(x)), random_.below(3)));
      case 2: {
        const Value source = value({Part::All, parts[1], parts[2]}, dtype, depth);
        return x + gather(rows_of(source, parts), {indices(parts)});
      }
      default: break;
    }
    const Value y = value(parts, dtype, depth);
    if (random_.one_in(5)) return where(x < y, -x, y);
    return small(
        elementwise(random_.pick({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Min, Op::Max}), {x, y}));
  }

  Value value(const Parts& parts, DType dtype, int depth) {
    Value x = unconverted(parts, dtype, depth);
    // Products of halves must not overflow.
    if (is_half(dtype)) x = small(x);
    return expand(cast(x, dtype), shape_of(parts));
  }

  Random random_, data_;
  Shape sizes_;
  RandomGraph::Writes writes_;
  RandomGraph& result_;
  Builder builder_;
  std::vector<Place> arrays_;
};

}  // namespace

RandomGraph::RandomGraph(uint64_t seed, const ir::Shape& sizes, Writes writes) {
  Generator(seed, sizes, writes, *this).generate();
}

}  // namespace tarry::test
