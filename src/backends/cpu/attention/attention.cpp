// Attention and its gradient, a block of queries at a time, so that scores never leave the cache.
// Inputs are [batch, head, position, feature]; results are [batch, position, head, feature].
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/exec/partials.h"
#include "backends/cpu/gemm/gemm.h"
#include "ir/library/attention.h"
#include "ir/philox.h"

namespace tarry::cpu {
namespace {

// The number of queries in a block, which is a multiple of the microkernel's tile.
constexpr int64_t kFloatBlock = 48, kPairBlock = 64;
constexpr int64_t kKeyStep = 16;  // masked keys are skipped in multiples of this

// One head of keys and values, and the heads of queries that share it.
class Head {
 public:
  struct Sizes {
    Sizes(const int64_t* query, const int64_t* value)
        : batch(query[0]),
          heads(query[1]),
          queries(query[2]),
          features(query[3]),
          shared_heads(value[1]),
          keys(value[2]),
          value_features(value[3]),
          row(round_up(keys, 32) + 16) {}

    int64_t scratch_bytes() const {
      const int64_t panels = Panels{features, keys}.bytes() + Panels{keys, value_features}.bytes() +
                             Panels{value_features, keys}.bytes() + Panels{keys, features}.bytes();
      return workspace_bytes() + panels + 4 * (2 * kPairBlock + 1) * row +
             8 * round_up(value_features, 16);
    }

    // Of queries, for one head of keys.
    int64_t blocks() const { return heads / shared_heads * ceil_div(queries, kFloatBlock); }
    // Into how many parts those are divided. Each part packs the keys and values again.
    int64_t query_parts(int threads) const {
      int64_t best = 1, least = INT64_MAX;
      for (int64_t parts = 1; parts <= std::min<int64_t>(threads, blocks()); ++parts) {
        const int64_t cost =
            ceil_div(batch * shared_heads * parts, threads) * (2 * ceil_div(blocks(), parts) + 1);
        if (cost < least - least / 16) least = cost, best = parts;
      }
      return best;
    }

    int64_t batch, heads, queries, features, shared_heads, keys, value_features;
    int64_t row;  // the stride of a block of scores
  };

  Head(const std::vector<View>& inputs, bool causal, bool biased, int64_t index, char* scratch)
      : in_(inputs),
        n_(inputs[ir::kQuery].sizes, inputs[ir::kValue].sizes),
        causal_(causal),
        biased_(biased),
        // The weights are then rounded to bfloat16 before they multiply the values, as in eager.
        in_pairs_(inputs[ir::kQuery].dtype == ir::DType::BF16 && n_.queries > kFewRows &&
                  has_fast_pairs()),
        block_(in_pairs_ ? kPairBlock : kFloatBlock),
        batch_(index / n_.shared_heads),
        shared_(index % n_.shared_heads),
        workspace_(scratch),
        free_(reinterpret_cast<float*>(scratch + workspace_bytes())),
        scores_(take(block_ * n_.row)),
        grad_(take(block_ * n_.row)),
        bias_(take(n_.row)),
        scale_(static_cast<float>(scalar<double>(ir::kScale))) {}

  void forward(const View& output, const View& log_sums, int64_t part, int64_t parts) {
    const Matrix keys = packed(matrix(ir::kKey, shared_).transposed(), n_.features, n_.keys);
    const Matrix values = packed(matrix(ir::kValue, shared_), n_.keys, n_.value_features);
    for_each_block(part, parts, [&](int64_t head, Range block, int64_t reach) {
      multiply_by_keys(matrix(ir::kQuery, head).from(block.begin, 0), keys, scores_, block.size(),
                       reach, n_.features);
      for_each_row(
          head, block, reach,
          [&](int64_t query, int64_t at, int64_t count, const float* bias, const Dropout* dropout) {
            *result(log_sums, head, query) =
                simd().softmax(scores_ + at, bias, count, scale_, dropout);
          });
      multiply({Matrix::of(scores_, n_.row), values, result(output, head, block.begin),
                output.strides[1], block.size(), n_.value_features, reach});
    });
  }

  // The gradients of the keys and values are those from this part's queries.
  void backward(const View& query_grad, const View& key_grad, const View& value_grad, int64_t part,
                int64_t parts) {
    const Matrix keys = packed(matrix(ir::kKey, shared_), n_.keys, n_.features);
    const Matrix keys_across = packed(matrix(ir::kKey, shared_).transposed(), n_.features, n_.keys);
    const Matrix values_across =
        packed(matrix(ir::kValue, shared_).transposed(), n_.value_features, n_.keys);
    for (int64_t key = 0; key < n_.keys; ++key) {
      std::fill_n(result(key_grad, shared_, key), n_.features, 0.0F);
      std::fill_n(result(value_grad, shared_, key), n_.value_features, 0.0F);
    }
    float *output_row = take(round_up(n_.value_features, 16)),
          *grad_row = take(round_up(n_.value_features, 16));
    for_each_block(part, parts, [&](int64_t head, Range block, int64_t reach) {
      const Matrix queries = matrix(ir::kQuery, head).from(block.begin, 0);
      const Matrix output_grad = matrix(ir::kOutputGrad, head).from(block.begin, 0);
      multiply_by_keys(queries, keys_across, scores_, block.size(), reach, n_.features);
      multiply_by_keys(output_grad, values_across, grad_, block.size(), reach, n_.value_features);
      for_each_row(
          head, block, reach,
          [&](int64_t query, int64_t at, int64_t count, const float* bias, const Dropout* dropout) {
            matrix(ir::kOutput, head)
                .copy({query, query + 1}, {0, n_.value_features}, output_row, 0, false);
            matrix(ir::kOutputGrad, head)
                .copy({query, query + 1}, {0, n_.value_features}, grad_row, 0, false);
            float delta = 0;
            simd().multiply_few(1, 1, n_.value_features, output_row, 0,
                                Matrix::of(grad_row, 1).strided, &delta, 0, false);
            const float log_sum = *reinterpret_cast<const float*>(
                matrix(ir::kLogSumExp, head).from(query, 0).strided.data);
            simd().softmax_backward(scores_ + at, grad_ + at, bias, count, scale_, log_sum, delta,
                                    dropout);
            std::fill(grad_ + at + count, grad_ + at + reach, 0.0F);
          });
      const Matrix weights = Matrix::of(scores_, n_.row), score_grad = Matrix::of(grad_, n_.row);
      multiply({weights.transposed(), output_grad, result(value_grad, shared_, 0),
                value_grad.strides[1], reach, n_.value_features, block.size(), true});
      multiply({score_grad.transposed(), queries, result(key_grad, shared_, 0), key_grad.strides[1],
                reach, n_.features, block.size(), true});
      multiply({score_grad, keys, result(query_grad, head, block.begin), query_grad.strides[1],
                block.size(), n_.features, reach});
    });
  }

 private:
  float* take(int64_t floats) { return std::exchange(free_, free_ + floats); }

  void multiply(Gemm gemm) const {
    gemm.in_pairs = in_pairs_;
    cpu::multiply(gemm, workspace_);
  }

  // Rows of scores and packed keys are both padded, and whole vectors of columns are the fastest.
  void multiply_by_keys(const Matrix& left, const Matrix& right, float* to, int64_t rows,
                        int64_t reach, int64_t depth) const {
    const int64_t columns = right.panels != nullptr ? round_up(reach, simd().lanes) : reach;
    multiply({left, right, to, n_.row, rows, columns, depth});
  }

  template <typename T>
  T scalar(int input) const {
    return *reinterpret_cast<const T*>(in_[input].data);
  }

  Matrix matrix(int input, int64_t head) const {
    const View& view = in_[input];
    const int64_t element = batch_ * view.strides[0] + head * view.strides[1];
    return {{view.data + element * ir::size_of(view.dtype), view.dtype, view.strides[2],
             view.strides[3]}};
  }

  float* result(const View& view, int64_t head, int64_t position) const {
    return view.floats() + batch_ * view.strides[0] + position * view.strides[1] +
           head * view.strides[2];
  }

  Matrix packed(const Matrix& matrix, int64_t rows, int64_t columns) {
    if (n_.queries <= kFewRows) return matrix;
    const Panels panels{rows, columns, in_pairs_};
    float* const to = take(panels.bytes() / 4);
    panels.pack(matrix, to, 1);
    return panels.at(to);
  }

  // `reach` is how many keys the block can see. The parts take blocks in turn, back and forth,
  // because causal blocks differ in length.
  template <typename Body>
  void for_each_block(int64_t part, int64_t parts, const Body& body) {
    const int64_t group = n_.heads / n_.shared_heads;
    int64_t turn = 0;
    for (int64_t head = shared_ * group; head < (shared_ + 1) * group; ++head) {
      for (int64_t begin = 0; begin < n_.queries; begin += block_) {
        if (const int64_t own = turn++ % (2 * parts); own != part && own != 2 * parts - 1 - part)
          continue;
        const Range block{begin, std::min(begin + block_, n_.queries)};
        const int64_t reach = causal_ ? std::min(block.end, n_.keys) : n_.keys;
        const int64_t seen =
            biased_ && n_.queries > kFewRows ? unmasked(head, block, reach) : reach;
        body(head, block, seen < reach && may_skip(head, block) ? seen : reach);
      }
    }
  }

  // How many keys are left without those at the end that a mask hides from the whole block.
  int64_t unmasked(int64_t head, Range block, int64_t reach) const {
    const Matrix bias = matrix(ir::kBias, head);
    const int64_t first = bias.strided.row_stride == 0 ? block.end - 1 : block.begin;
    int64_t seen = std::min(kKeyStep, reach);
    for (int64_t query = block.end - 1; query >= first && seen < reach; --query) {
      bias.copy({query, query + 1}, {seen, reach}, bias_ + seen, 0, false);
      int64_t end = reach;
      while (end > seen && bias_[end - 1] == -INFINITY) --end;
      seen = std::min(round_up(end, kKeyStep), reach);
    }
    return seen;
  }

  // In eager, a NaN or an overflow shows through a mask. Then the masked keys are multiplied too.
  bool may_skip(int64_t head, Range block) {
    if (!has_moderate_keys_) {
      has_moderate_keys_ = std::abs(scale_) <= 1 && is_moderate(ir::kKey, shared_, {0, n_.keys}) &&
                           is_moderate(ir::kValue, shared_, {0, n_.keys});
    }
    return *has_moderate_keys_ && is_moderate(ir::kQuery, head, block) &&
           (in_.size() <= ir::kOutputGrad ||
            (is_moderate(ir::kOutputGrad, head, block) && is_moderate(ir::kOutput, head, block)));
  }

  // Whether the squares of some rows have a finite sum. The dot product of two such is finite too.
  bool is_moderate(int input, int64_t head, Range rows) const {
    const int64_t width = in_[input].sizes[3], room = workspace_bytes() / 4;
    auto* const floats = reinterpret_cast<float*>(workspace_);
    float sum = width <= room ? 0 : INFINITY;
    for_blocks(width <= room ? rows : Range{}, 4096 / (width + 1) + 1, [&](Range some) {
      matrix(input, head).copy(some, {0, width}, floats, width, false);
      simd().multiply_few(1, 1, some.size() * width, floats, 0, Matrix::of(floats, 1).strided, &sum,
                          0, true);
    });
    return sum < 1e30F;
  }

  // Afterwards, the scores of the keys that a row cannot see are zero.
  template <typename Body>
  void for_each_row(int64_t head, Range block, int64_t reach, const Body& body) {
    const auto p = scalar<double>(ir::kDropout);
    Dropout dropout{0, static_cast<uint32_t>(scalar<int64_t>(ir::kDropoutKey)),
                    static_cast<uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1)),
                    p < 1 ? static_cast<float>(1 / (1 - p)) : 0};
    for (int64_t query = block.begin; query < block.end; ++query) {
      const int64_t at = (query - block.begin) * n_.row,
                    count = causal_ ? std::min(query + 1, reach) : reach;
      if (biased_) matrix(ir::kBias, head).copy({query, query + 1}, {0, count}, bias_, 0, true);
      dropout.counter =
          scalar<uint64_t>(ir::kDropoutCounter) +
          ((batch_ * n_.heads + head) * n_.queries + query) * ir::counters_per_query(n_.keys);
      body(query, at, count, biased_ ? bias_ : nullptr, p > 0 ? &dropout : nullptr);
      std::fill(scores_ + at + count, scores_ + at + reach, 0.0F);
    }
  }

  const std::vector<View>& in_;
  Sizes n_;
  bool causal_, biased_, in_pairs_;
  int64_t block_, batch_, shared_;
  char* workspace_;
  float *free_, *scores_, *grad_, *bias_;
  float scale_;
  std::optional<bool> has_moderate_keys_;
};

// Gives a view other sizes and strides. It refers to this object afterwards.
class Reshaped {
 public:
  // The heads that share keys become the queries of one head, so that they read those keys
  // together.
  void group_as_queries(View& view, int head_axis, int query_axis, int64_t group) {
    adopt(view);
    sizes_[query_axis] = group, strides_[query_axis] = strides_[head_axis];
    sizes_[head_axis] /= group, strides_[head_axis] *= group;
  }

  void narrow(View& view, int axis, Range range) {
    adopt(view);
    view.data += range.begin * strides_[axis] * ir::size_of(view.dtype);
    sizes_[axis] = range.size();
  }

 private:
  void adopt(View& view) {
    std::copy_n(std::exchange(view.sizes, sizes_.data()), 4, sizes_.begin());
    std::copy_n(std::exchange(view.strides, strides_.data()), 4, strides_.begin());
  }

  std::array<int64_t, 4> sizes_{}, strides_{};
};

// With few queries and few heads, the threads divide the keys. Each part is an attention of its
// own.
class KeyParts {
 public:
  static int64_t count(const Head::Sizes& n, int threads) {
    constexpr int64_t kLeastKeys = 128;
    const int64_t heads = n.batch * n.shared_heads;
    if (heads >= (n.queries > kFewRows ? threads : 4 * threads)) return 1;
    const int64_t parts =
        std::clamp<int64_t>(n.keys / kLeastKeys, 1, threads / std::gcd<int64_t>(heads, threads));
    return n.queries <= kFewRows || parts > n.blocks() ? parts : 1;
  }
  static int64_t rows(const Head::Sizes& n) { return n.batch * n.queries * n.heads; }

  // Both results are contiguous, and each part has memory for a copy of them.
  KeyParts(const Head::Sizes& n, int64_t count, char* memory)
      : count_(count),
        rows_(rows(n)),
        features_(n.value_features),
        memory_(reinterpret_cast<float*>(memory)) {}

  float* output(int64_t part) const { return memory_ + part * rows_ * (features_ + 1); }
  float* log_sums(int64_t part) const { return output(part) + rows_ * features_; }

  void merge(Range rows, float* merged, float* merged_log_sums) const {
    std::fill(merged + rows.begin * features_, merged + rows.end * features_, 0.0F);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float top = std::numeric_limits<float>::lowest(), total = 0;
      for (int64_t i = 0; i < count_; ++i) top = std::max(top, log_sums(i)[row]);
      for (int64_t i = 0; i < count_; ++i) total += std::exp(log_sums(i)[row] - top);
      for (int64_t i = 0; i < count_; ++i) {
        const float weight = total == 0 ? 0 : std::exp(log_sums(i)[row] - top) / total;
        for (int64_t at = row * features_; at < (row + 1) * features_; ++at)
          merged[at] += weight * output(i)[at];
      }
      merged_log_sums[row] = top + std::log(total);
    }
  }

 private:
  int64_t count_, rows_, features_;
  float* memory_;
};

class AttentionStep : public Step {
 public:
  explicit AttentionStep(const LibraryCall& call)
      : op_(call.node.op),
        causal_(call.node.as<ir::AttentionAttrs>().causal),
        biased_(call.inputs[ir::kBias].window.rank() > 0) {
    for (int i = 0; i < std::ssize(call.inputs); ++i) inputs_.push_back(call.input(i));
    for (int i = 0; i < std::ssize(call.results); ++i) results_.push_back(call.result(i));
  }

  int64_t work(const int64_t* numbers) const override {
    const Head::Sizes n = sizes(numbers);
    const int64_t scores = n.batch * n.heads * std::max<int64_t>(n.queries, 4) * (n.keys + 16);
    return scores * (n.features + 16) * (op_ == ir::kAttention ? 3 : 7) / 2;
  }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    const Head::Sizes n = sizes(numbers);
    if (op_ != ir::kAttention) {
      const int64_t copy = n.batch * n.shared_heads * n.keys * (n.features + n.value_features);
      return threads * n.scratch_bytes() + 4 * (n.query_parts(threads) - 1) * copy;
    }
    const int64_t parts = key_parts(numbers, threads);
    return threads * n.scratch_bytes() +
           (parts > 1 ? 4 * parts * KeyParts::rows(n) * (n.value_features + 1) : 0);
  }

  void run(const Context& context) const override {
    std::vector<View> inputs;
    inputs.reserve(inputs_.size());
    for (const Array& input : inputs_) inputs.push_back(input.view(context));
    if (op_ != ir::kAttention) return backward(context, inputs);
    View output = results_[0].view(context), second = results_[1].view(context);
    std::array<Reshaped, 4> regrouped;
    if (const Head::Sizes given = sizes(context.numbers); !causal_ && given.queries == 1) {
      const int64_t group = given.heads / given.shared_heads;
      regrouped[0].group_as_queries(output, 2, 1, group);
      regrouped[1].group_as_queries(second, 2, 1, group);
      regrouped[2].group_as_queries(inputs[ir::kQuery], 1, 2, group);
      if (biased_) regrouped[3].group_as_queries(inputs[ir::kBias], 1, 2, group);
    }
    const Head::Sizes n(inputs[ir::kQuery].sizes, inputs[ir::kValue].sizes);
    const int64_t heads = n.batch * n.shared_heads, scratch = n.scratch_bytes();
    const int threads = context.threads;
    const bool drops = *reinterpret_cast<const double*>(inputs[ir::kDropout].data) > 0;
    if (const int64_t count = drops ? 1 : key_parts(context.numbers, threads); count > 1) {
      forward_in_parts(context, inputs, output, second, count, threads);
    } else {
      const int64_t parts = n.query_parts(threads);
      parallel_for(heads * parts, threads, [&](int64_t task, int thread) {
        Head head(inputs, causal_, biased_, task / parts, context.scratch + thread * scratch);
        head.forward(output, second, task % parts, parts);
      });
    }
    // For a row that is masked throughout, eager gives 0, which keeps NaN out of the gradient.
    std::replace(second.floats(), second.floats() + KeyParts::rows(n), -INFINITY, 0.0F);
  }

  std::string describe(const int64_t* numbers) const override {
    return std::string(ir::name_of(op_)) + " " +
           to_string({inputs_[ir::kQuery].sizes(numbers), 4}) + " " +
           to_string({inputs_[ir::kKey].sizes(numbers), 4});
  }

 private:
  Head::Sizes sizes(const int64_t* numbers) const {
    return {inputs_[ir::kQuery].sizes(numbers), inputs_[ir::kValue].sizes(numbers)};
  }

  void forward_in_parts(const Context& context, const std::vector<View>& inputs, const View& output,
                        const View& log_sums, int64_t count, int threads) const {
    const Head::Sizes n(inputs[ir::kQuery].sizes, inputs[ir::kValue].sizes);
    const int64_t heads = n.batch * n.shared_heads, scratch = n.scratch_bytes();
    const KeyParts parts(n, count, context.scratch + context.threads * scratch);
    parallel_for(heads * count, threads, [&](int64_t task, int thread) {
      const int64_t part = task % count;
      const Range keys = share_of(n.keys, count, part, 16);
      std::vector<View> some = inputs;
      std::array<Reshaped, 3> narrowed;
      narrowed[0].narrow(some[ir::kKey], 2, keys);
      narrowed[1].narrow(some[ir::kValue], 2, keys);
      if (biased_) narrowed[2].narrow(some[ir::kBias], 3, keys);
      View own_output = output, own_log_sums = log_sums;
      own_output.data = reinterpret_cast<char*>(parts.output(part));
      own_log_sums.data = reinterpret_cast<char*>(parts.log_sums(part));
      Head(some, false, biased_, task / count, context.scratch + thread * scratch)
          .forward(own_output, own_log_sums, 0, 1);
    });
    const int tasks = threads_for(count * KeyParts::rows(n) * n.value_features, 16384, threads);
    parallel_for(tasks, threads, [&](int64_t task, int) {
      parts.merge(share_of(KeyParts::rows(n), tasks, task), output.floats(), log_sums.floats());
    });
  }

  // Each part after the first has its own copy of the gradients of the keys and of the values.
  void backward(const Context& context, const std::vector<View>& inputs) const {
    const Head::Sizes n = sizes(context.numbers);
    const int64_t parts = n.query_parts(context.threads), scratch = n.scratch_bytes();
    const int64_t keys = n.batch * n.shared_heads * n.keys,
                  stride = keys * (n.features + n.value_features);
    auto* const copies = reinterpret_cast<float*>(context.scratch + context.threads * scratch);
    const View key_grad = results_[1].view(context), value_grad = results_[2].view(context);
    parallel_for(n.batch * n.shared_heads * parts, context.threads, [&](int64_t task, int thread) {
      const int64_t part = task % parts;
      View own_keys = key_grad, own_values = value_grad;
      if (part > 0) {
        own_keys.data = reinterpret_cast<char*>(copies + (part - 1) * stride);
        own_values.data = own_keys.data + 4 * keys * n.features;
      }
      Head(inputs, causal_, biased_, task / parts, context.scratch + thread * scratch)
          .backward(results_[0].view(context), own_keys, own_values, part, parts);
    });
    if (parts == 1) return;
    add_copies(key_grad.floats(), copies, parts - 1, stride, keys * n.features, context.threads);
    add_copies(value_grad.floats(), copies + keys * n.features, parts - 1, stride,
               keys * n.value_features, context.threads);
  }

  int64_t key_parts(const int64_t* numbers, int threads) const {
    return causal_ ? 1 : KeyParts::count(sizes(numbers), threads);
  }

  ir::Op op_;
  bool causal_, biased_;
  std::vector<Array> inputs_, results_;
};

const LibraryTable kTable = {{ir::kAttention, make_step<AttentionStep>},
                             {ir::kAttentionGrad, make_step<AttentionStep>}};

}  // namespace
}  // namespace tarry::cpu
