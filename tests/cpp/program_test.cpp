// A program is a value. The driver of plugins runs these tests too.
#include <numeric>

#include "ir/expr.h"
#include "support.h"

namespace tarry::runtime {
namespace {

using ir::DType;
using Values = std::vector<double>;

// y = scalar * table[indices], which checks its indices.
struct ScaledLookup : Signature {
  ScaledLookup(int64_t rows, int64_t count) {
    structure = {1};
    lowered = has_checks = true;
    operands = {{DType::F32, {rows}, {1}},
                {DType::I64, {count}, {1}},
                {DType::F32, {count}, {1}, true, false, 4 * count}};
  }
  void lower(std::span<const ir::Place> places, std::span<const ir::Int>,
             int64_t first_scalar) const override {
    ir::Builder& builder = ir::Builder::current();
    const ir::Value table = builder.read(places[0]), given = builder.read(places[1]);
    const ir::Value indices = checked(given, given >= ir::size_value(table.size(0)),
                                      {ir::CheckInfo::Error::Index, "no row {}"});
    builder.write(places[2],
                  gather(table, {indices}) * cast(ir::param(first_scalar, DType::F64), DType::F32));
  }
  void call(const CallArguments&) const override { FAIL(); }
};

// An external call that adds the sum of its first operand to its second.
struct AddSum : Signature {
  explicit AddSum(int64_t count) {
    structure = {2};
    operands = {{DType::F32, {count}, {1}}, {DType::F32, {}, {}, true, true, 4}};
  }
  void lower(std::span<const ir::Place>, std::span<const ir::Int>, int64_t) const override {
    FAIL();
  }
  void call(const CallArguments& call) const override {
    const float* terms = reinterpret_cast<const float*>(call.buffers[0]);
    float& total = *reinterpret_cast<float*>(call.buffers[1]);
    total = std::accumulate(terms, terms + operands[0].sizes[0], total);
  }
};

BufferRef upload(DType dtype, const Values& values) {
  return test::upload(test::to_bytes(dtype, values));
}

Values download(Buffer& buffer) { return test::to_values(DType::F32, test::download(buffer)); }

class ProgramTest : public testing::Test {
 protected:
  // The trace, its buffers and its signatures are all gone when this returns.
  void SetUp() override {
    Trace trace{.records = {{std::make_shared<ScaledLookup>(4, 3), 0, 0},
                            {std::make_shared<AddSum>(3), 3, 1}},
                .operands = {{0, 0}, {1, 0}, {2, 0}, {2, 0}, {3, 0}},
                .scalars = {std::bit_cast<int64_t>(1.0)}};
    trace.slots.push_back({upload(DType::F32, {0, 0, 0, 0}), -1, true, true});
    trace.slots.push_back({upload(DType::I64, {0, 0, 0}), -1, true, true});
    trace.slots.push_back({BufferRef(new Buffer(12, test::device())), 0, false, true});
    trace.slots.push_back({upload(DType::F32, {0}), 1, true, true});
    std::vector<int> splits;
    program_ = compile(trace, test::device(), splits);
    const std::weak_ptr call = trace.records[1].signature;
    const BufferRef table = share(*trace.slots[0].buffer);
    trace = {};
    ASSERT_TRUE(program_ && call.expired() && table->references == 1);
  }

  std::optional<BoundProgram> bind_to(int64_t rows, int64_t count) const {
    return runtime::bind(
        program_, {4 * rows, 8 * count, 4 * count, 4, rows, 1, 0, count, 1, 0, count, 1, 0}, 1);
  }

  BufferRef run(Buffer& table, const Values& indices, double scale) {
    const int64_t count = std::ssize(indices);
    const BufferRef given = upload(DType::I64, indices);
    BufferRef result(new Buffer(4 * count, test::device()));
    Lock lock = lock_runtime();
    Stream& stream = test::device().executor.take_stream();
    const Event event = stream.launch(bind_to(table.bytes / 4, count).value(),
                                      {{&table, given.get(), result.get(), total.get()},
                                       {std::bit_cast<int64_t>(scale)},
                                       {{std::make_shared<AddSum>(count), {0, 0}}}},
                                      failures);
    Executor::wait(lock, event);
    stream.has_owner = false;
    return result;
  }

  const BufferRef total = upload(DType::F32, {100});
  const std::shared_ptr<FailureList> failures = std::make_shared<FailureList>();

 private:
  std::shared_ptr<const Program> program_;
};

TEST_F(ProgramTest, RunsWithoutItsTraceOnOtherBuffersAtOtherSizes) {
  EXPECT_EQ(download(*run(*upload(DType::F32, {1, 2, 3, 4, 5, 6, 7}), {6, 0, 2, 2, 5}, 2)),
            (Values{14, 2, 6, 6, 12}));
  EXPECT_EQ(download(*run(*upload(DType::F32, {10, 20, 30}), {2, 1}, -0.5)), (Values{-15, -10}));
  EXPECT_EQ(download(*total), Values{100 + 40 - 25});
  EXPECT_TRUE(failures->empty());
}

TEST_F(ProgramTest, RefusesSizesThatFailItsGuards) {
  EXPECT_TRUE(bind_to(9, 6));
  EXPECT_FALSE(bind_to(9, 0));
}

TEST_F(ProgramTest, PropagatesFailuresWithoutItsTrace) {
  const BufferRef poisoned = run(*upload(DType::F32, {1, 2, 3}), {0, 7}, 1);
  ASSERT_EQ(failures->size(), 1);
  EXPECT_THROW(failures->front()->raise(), IndexError);
  EXPECT_TRUE(poisoned->status.is_poisoned());
  EXPECT_TRUE(run(*poisoned, {0, 1, 1}, 1)->status.is_poisoned());
  EXPECT_FALSE(total->status.is_poisoned());
  EXPECT_EQ(download(*total), Values{100});
}

}  // namespace
}  // namespace tarry::runtime
