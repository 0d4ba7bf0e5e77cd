// What an op's lowering is given, and how it is entered in the table. Free of ATen's headers.
//
// A lowering is also the op's shape rule: recording runs it once for each new signature to learn
// the results' shapes and dtypes. It need not report errors. If it declines (see `ir::require`),
// the op runs as an ATen call, and eager's kernel says what is wrong.
#pragma once

#include <bit>
#include <functional>
#include <span>
#include <string>

#include "ir/expr.h"
#include "ir/features.h"

namespace tarry::ops {

using namespace ir;  // NOLINT(google-build-using-namespace): lowerings are written in its language

// One argument of an op, as far as a signature knows it.
struct Arg {
  enum class Kind : uint8_t { None, Tensor, Number, Integer, Flag, Text, List, Other };

  Kind kind = Kind::None;
  // A Number is a Scalar, a float or a 0-dim CPU tensor. It reaches kernels at run time.
  DType dtype = DType::Opaque;
  int index = 0;           // among the operands, the scalars or the numbers, by kind; or a Flag
  int bits_index = -1;     // among the numbers, if the op watches its scalars
  bool is_tensor = false;  // a Number that was given as a tensor
  bool weak = false;       // a Python number, which promotes only across categories
  bool promotes = true;    // false for a factor such as `alpha`
  int64_t bits = 0;        // of one of the values that share the signature; see `range_class`
  std::string text = {};
  std::vector<Arg> items = {};
  // A complex argument's dtype is Opaque, and this is that of its parts. A Number has two scalars.
  DType part = DType::Opaque;
  bool conjugate = false;

  bool is_complex() const { return part != DType::Opaque; }
  double sample() const {
    return is_float(dtype) ? std::bit_cast<double>(bits) : static_cast<double>(bits);
  }
};

// Numbers of one class have the same sign, and fit the same dtypes.
int range_class(double value);

// The arrays and numbers that a lowering runs on. They are concrete while a signature infers its
// shapes, and symbolic while a record is compiled.
struct LoweringContext {
  std::span<const Place> places;  // when compiling, those of new results follow the arguments'
  std::span<const Int> numbers;
  int64_t first_scalar = 0, seed_scalar = 0;
  DType default_float = DType::F32;
  Features features = {};
  // Where each result will go, if that is known yet.
  std::vector<Place> destinations = {};
  std::vector<NodeId> written = {};  // buffers that the lowering wrote to by itself
};

// Arguments are numbered as in the op's schema.
class Args {
 public:
  Args(const std::vector<Arg>& args, LoweringContext& context, int list = -1)
      : args_(args), context_(context), list_(list) {}

  int count() const { return static_cast<int>(args_.size()); }
  bool has(int i) const { return i < count() && args_[i].kind != Arg::Kind::None; }
  bool is_number(int i) const { return args_[i].kind == Arg::Kind::Number; }
  const Arg& operator[](int i) const { return args_[i]; }
  Args list(int i) const { return {args_[i].items, context_, position(i)}; }

  // These decline unless the condition holds, and blame argument `i`. The reason reads on from the
  // argument's name, as in "is not 1". The second gives the argument's dtype as the reason.
  void require(int i, bool condition, const char* reason) const {
    if (!condition) decline(reason, position(i));
  }
  void require_dtype(int i, bool condition) const {
    if (!condition) decline(describe_dtype(i), position(i));
  }

  // A tensor, or a Number as a scalar.
  Value tensor(int i) const;
  // Declines unless it is a floating-point tensor, and of this dtype if one is given.
  Value floats(int i, DType dtype = DType::Opaque) const;
  Value optional_floats(int i, DType dtype = DType::Opaque) const {
    return has(i) ? floats(i, dtype) : Value();
  }
  // Declines unless it is an int64 or int32 tensor; gives int64.
  Value indices(int i) const;
  // A complex tensor as it is stored, with a last axis for its parts, and one part of a Number.
  Value pairs(int i) const;
  Value part(int i, int which) const;
  // These three do not read the tensor.
  const Place& place(int i) const { return context_.places[args_[i].index]; }
  const Shape& shape(int i) const;
  DType dtype(int i) const;
  // A Number, converted. Declines where eager reports an overflow.
  Value scalar(int i, DType dtype) const;
  // For ops that watch their scalars: a comparison, which becomes a guard.
  bool equals(int i, double value) const;
  // The dtype that the first `count` arguments promote to.
  DType promoted(int count) const;
  DType default_float() const { return context_.default_float; }
  const Features& features() const { return context_.features; }

  bool flag(int i) const { return args_[i].index != 0; }
  const std::string& text(int i) const { return args_[i].text; }
  Int integer(int i) const { return context_.numbers[args_[i].index]; }
  Shape integers(int i) const;
  // A list of `count` integers, or one that stands for them all.
  Shape integers(int i, int count) const;
  DType dtype_or(int i, DType otherwise) const;
  // Axes in [0, rank). A scalar counts as having one.
  int axis(int i, int rank) const;
  // One axis or a list of them, sorted. None or an empty list means all.
  Axes axes(int i, int rank) const;

  // The op's own random stream, and 64 bits from it for each element.
  Value random_key() const { return param(context_.seed_scalar, DType::I64); }
  Value random_counter() const { return param(context_.seed_scalar + 1, DType::I64); }
  Value random_bits(const Shape& shape) const;

  // Changes an argument that is not among the results.
  void write(int i, const Value& value) const;
  // The memory of the first result, for a lowering that fills it piece by piece. That lowering
  // must return `read(place)`.
  Place result(const Shape& shape, DType dtype) const;
  // Returns the length of a result that depends on watched scalars, given its value for the sample.
  Int length_from_scalars(int64_t length) const;

 private:
  int position(int i) const { return list_ >= 0 ? list_ : i; }
  std::string describe_dtype(int i) const;

  const std::vector<Arg>& args_;
  LoweringContext& context_;
  int list_;  // the position of the list that these are the items of, or -1
};

inline Value read(const Place& place) { return Builder::current().read(place); }
inline void write(const Place& place, const Value& value) {
  Builder::current().write(place, value);
}
// The same complex elements, as reals with a last axis for the parts.
Place as_pairs(Place place, DType part);
DType promote(DType a, DType b);
// From the numbering of c10::ScalarType, and back.
DType from_scalar_type(int64_t code);
int to_scalar_type(DType dtype);

// One value for each of the op's returns. An empty one stands for an undefined tensor.
struct Results : std::vector<Value> {
  using std::vector<Value>::vector;
  Results(Value only)
      : std::vector<Value>{std::move(only)} {}  // NOLINT(google-explicit-constructor)

  bool complex = false;  // they are pairs, as in `Args::pairs`
};

inline Results complex_result(const Value& pairs) {
  Results results = pairs;
  results.complex = true;
  return results;
}

// The strides that eager gives to new results.
enum class Layout : uint8_t {
  Contiguous,
  Elementwise,   // in the order of the arguments' strides
  MemoryFormat,  // channels-last if an argument of the same rank is
  SharedFormat,  // channels-last if all of them are
  AsComputed,    // as the lowering's own window
};

// Which of PyTorch's settings gives the precision of an op's float32 products.
enum class Products : uint8_t { None, Matmul, Convolution };

struct Traits {
  Layout layout = Layout::Contiguous;
  // Its formula or its shapes depend on the values of scalars, so these are part of its signature.
  bool watches_scalars = false;
  // It reads an element only to compute that same element, so an argument may be its own `out`.
  bool in_step = false;
  // Its third argument is watched if it is the integer 1, so that a plain sum is one in the graph.
  bool has_alpha = false;
  // It takes over from the op's other lowering, and has its traits, if an argument is complex.
  bool complex = false;
  Products products = Products::None;
};

constexpr Traits kElementwise = {.layout = Layout::Elementwise, .in_step = true};
constexpr Traits kWatching = {.watches_scalars = true};
constexpr Traits kMemoryFormat = {.layout = Layout::MemoryFormat};

struct Lowering {
  // Overloads such as "add.Tensor", between spaces. Their in-place and `out=` forms come with them.
  std::string names;
  std::function<Results(const Args&)> lower;
  Traits traits = {};
};

// A file's lowerings: `const Table kTable = {{"name", function}, ...};`
struct Table {
  Table(std::initializer_list<Lowering> entries) { all().insert(all().end(), entries); }
  static std::vector<Lowering>& all();
};

}  // namespace tarry::ops
