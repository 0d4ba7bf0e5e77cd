// Attention and its gradient, in blocks of queries so that the scores are never stored whole.
#include "ir/library/attention.h"

#include <algorithm>
#include <limits>

#include "backends/pjrt/stablehlo/cudnn.h"
#include "backends/pjrt/stablehlo/halves.h"
#include "backends/pjrt/stablehlo/windows.h"
#include "ir/philox.h"

namespace tarry::pjrt {
namespace {

using ir::Combine;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A block has about this many scores, but enough queries to keep a matrix unit busy.
constexpr int64_t kScoresOfBlock = 1 << 22, kLeastQueries = 128;
constexpr int64_t kPositions = 2;  // the axis

Tensor over_rows(Combine combine, const Tensor& x) {
  return reduce(combine, x, {x.dims[0], x.dims[1], x.dims[2], 1});
}

// Some queries, against all keys. In dot products, the heads of queries that share a head of keys
// are stacked: [batch, shared head, head and query, ...].
class Block {
 public:
  Block(const LibraryCall& call, Tensor first, int64_t queries)
      : call_(call), in_(call.inputs), first_(std::move(first)), queries_(queries) {
    scale = convert(in_[ir::kScale], DType::F32);
    logits = unstacked(product(stacked(rows_of(ir::kQuery)), 3, in_[ir::kKey], 3)) * scale;
    if (in_[ir::kBias].rank() > 0) logits = logits + widen(rows(call.compact[ir::kBias]));
    if (!call.node.as<ir::AttentionAttrs>().causal) return;
    const Tensor is_visible = compare("LE", along(3), along(kPositions) + first_);
    logits = select(is_visible, logits, logits.like(-kInfinity));
  }

  Tensor rows_of(ir::AttentionInput input) const { return rows(in_[input]); }
  Tensor put(const Tensor& whole, const Tensor& part) const {
    return update_part(whole, part, kPositions, first_);
  }
  Tensor stacked(const Tensor& x) const {
    const int64_t shared = in_[ir::kKey].dims[1];
    return reshape(x, {x.dims[0], shared, x.dims[1] / shared * queries_, x.dims[3]});
  }
  Tensor unstacked(const Tensor& x) const {
    return reshape(x, {x.dims[0], in_[ir::kQuery].dims[1], queries_, x.dims[3]});
  }
  // An accelerator rounds weights to the inputs' half type, as eager's fused kernels do.
  Tensor product(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis) const {
    const DType dtype = call_.target.is_accelerator ? in_[ir::kQuery].dtype : DType::F32;
    return dot(convert(a, dtype), a_axis, convert(b, dtype), b_axis, call_.node.precision);
  }
  // What dropout multiplies the weights by.
  Tensor dropout() const {
    return call_.attention.drops ? mask(in_[ir::kDropout]) : logits.like(1);
  }

  Tensor scale, logits;

 private:
  Tensor rows(const Tensor& x) const {
    return x.dims[kPositions] == 1 ? x : part_of(x, kPositions, first_, queries_);
  }
  Tensor along(int64_t axis) const { return iota(*first_.writer, DType::I32, logits.dims, axis); }

  // This must match the CPU's mask, where rows are padded and one counter serves two elements.
  Tensor mask(const Tensor& p) const {
    const Dims& n = logits.dims;
    const int64_t row = ir::counters_per_query(n[3]), head = in_[ir::kQuery].dims[2] * row;
    const Window rows{{n[0], n[1], n[2], 1}, {n[1] * head, head, row, 0}};
    const Tensor start = convert(first_, DType::I64), key = along(3), odd = key & key.like(1);
    const bool is_short = n[0] * n[1] * head <= INT32_MAX;
    const Halves counter = split(in_[ir::kDropoutCounter] + start * start.like(row)) +
                           split(positions(*p.writer, rows, is_short ? DType::I32 : DType::I64)) +
                           split(key - odd);
    const Halves bits = philox(counter, in_[ir::kDropoutKey], call_.target);
    const Tensor word = select(convert(odd, DType::Bool), bits.high, bits.low);
    const Tensor threshold =
        convert(pointwise("minimum", {p * p.like(0x1p32), p.like(0x1p32 - 1)}), DType::I64);
    const Tensor kept = select(compare("LT", p, p.like(1)), p.like(1) / (p.like(1) - p), p.like(0));
    return select(compare("LT", flip_sign_bit(word), flip_sign_bit(split(threshold).low)),
                  logits.like(0), convert(kept, DType::F32));
  }

  const LibraryCall& call_;
  const Tensors& in_;
  Tensor first_;
  int64_t queries_;
};

// Passes zeros with these dims through `step` for each block, and returns them by position.
Tensors for_blocks(const LibraryCall& call, const std::vector<Dims>& results,
                   Tensors (*step)(const Block&, const Tensors& in, const Tensors& so_far)) {
  const Dims& n = call.inputs[ir::kQuery].dims;
  Writer& writer = *call.inputs[0].writer;
  const int64_t per_query = n[0] * n[1] * call.inputs[ir::kKey].dims[2];
  const int64_t size =
      std::max(kScoresOfBlock / per_query / kLeastQueries, int64_t{1}) * kLeastQueries;
  Tensors state;
  for (const Dims& dims : results) state.push_back(expand(writer.real(0, DType::F32), dims));
  state = repeat(writer, n[2] / size, state, [&](const Tensors& so_far, const Tensor& round) {
    return step(Block(call, round * round.like(size), size), call.inputs, so_far);
  });
  if (const int64_t rest = n[2] % size; rest > 0)
    state = step(Block(call, writer.integer(n[2] - rest, DType::I32), rest), call.inputs, state);
  std::ranges::transform(state, state.begin(), swap_heads);
  return state;
}

Tensors attend(const Block& b, const Tensors& in, const Tensors& so_far) {
  // A row that is masked throughout gets zeros, as in eager.
  const Tensor top = over_rows(Combine::Max, b.logits);
  const Tensor shift = select(compare("EQ", top, top.like(-kInfinity)), top.like(0), top);
  const Tensor weights = pointwise("exponential", {b.logits - shift});
  const Tensor sum = over_rows(Combine::Sum, weights);
  const Tensor total = select(compare("EQ", sum, sum.like(0)), sum.like(1), sum);
  const Tensor output = b.product(b.stacked(weights * b.dropout()), 3, in[ir::kValue], 2);
  return {b.put(so_far[0], b.unstacked(output) / total),
          b.put(so_far[1], shift + pointwise("log", {total}))};
}

Tensors differentiate(const Block& b, const Tensors& in, const Tensors& so_far) {
  const Tensor grad = b.rows_of(ir::kOutputGrad), dropout = b.dropout();
  const Tensor weights = pointwise("exponential", {b.logits - b.rows_of(ir::kLogSumExp)});
  const Tensor weight_grad =
      b.unstacked(b.product(b.stacked(grad), 3, in[ir::kValue], 3)) * dropout;
  const Tensor mean = over_rows(Combine::Sum, widen(grad) * widen(b.rows_of(ir::kOutput)));
  const Tensor score_grad = b.stacked(weights * (weight_grad - mean) * b.scale);
  return {b.put(so_far[ir::kQuery], b.unstacked(b.product(score_grad, 3, in[ir::kKey], 2))),
          so_far[ir::kKey] + b.product(score_grad, 2, b.stacked(b.rows_of(ir::kQuery)), 2),
          so_far[ir::kValue] + b.product(b.stacked(weights * dropout), 2, b.stacked(grad), 2)};
}

Tensors attention(const LibraryCall& call) {
  if (cudnn_accepts(call)) return cudnn_attention(call);
  const Dims& n = call.inputs[ir::kQuery].dims;
  return for_blocks(
      call, {{n[0], n[1], n[2], call.inputs[ir::kValue].dims[3]}, {n[0], n[1], n[2], 1}}, attend);
}

Tensors attention_gradient(const LibraryCall& call) {
  if (cudnn_accepts(call)) return cudnn_attention_gradient(call);
  const Tensors& in = call.inputs;
  return for_blocks(call, {in[ir::kQuery].dims, in[ir::kKey].dims, in[ir::kValue].dims},
                    differentiate);
}

const LibraryTable kTable = {{ir::kAttention, attention}, {ir::kAttentionGrad, attention_gradient}};

}  // namespace
}  // namespace tarry::pjrt
