#include "support.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/backend.h"
#include "ir/element.h"
#include "runtime/hardware.h"
#include "support/settings.h"

namespace tarry::test {
namespace {

constexpr int kThreads = 2;

}  // namespace

ir::Axes Random::order(int rank) {
  ir::Axes axes = ir::all_axes(rank);
  for (int i = 1; i < rank; ++i) std::swap(axes[i], axes[below(i + 1)]);
  return axes;
}

ir::Bytes to_bytes(ir::DType dtype, const std::vector<double>& values) {
  ir::Bytes bytes(values.size() * ir::size_of(dtype));
  ir::with_element(dtype, [&]<typename Element>(Element) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      Element::store(bytes.data(), i, static_cast<typename Element::Wide>(values[i]));
    }
  });
  return bytes;
}

std::vector<double> to_values(ir::DType dtype, const ir::Bytes& bytes) {
  std::vector<double> values(bytes.size() / ir::size_of(dtype));
  ir::with_element(dtype, [&]<typename Element>(Element) {
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = Element::load(bytes.data(), i);
  });
  return values;
}

ir::Bytes whole_numbers(ir::DType dtype, int64_t count, Random& random) {
  std::vector<double> values(count);
  for (double& value : values) value = random.below(13) - 6;
  return to_bytes(dtype, values);
}

Buffers interpreted(const ir::Graph& graph, Buffers buffers, const Words& scalars) {
  EXPECT_TRUE(ir::interpret(graph, buffers, scalars).empty());
  return buffers;
}

std::unique_ptr<runtime::Executable> compile(ir::Graph& graph) {
  settings().cache_dir.set("");
  return (runtime::hardware() ? runtime::chosen_backend() : cpu::backend())
      .compile(graph, kThreads);
}

Buffers run(const runtime::Executable& executable, const Words& replayed, Buffers buffers,
            const Words& scalars) {
  runtime::Trace trace;
  trace.scalars = scalars;
  for (const ir::Bytes& bytes : buffers) {
    runtime::BufferRef buffer(new runtime::Buffer(std::ssize(bytes)));
    buffer->memory = runtime::device_allocator().allocate(bytes.size());
    std::memcpy(buffer->memory.data(), bytes.data(), bytes.size());
    trace.slots.push_back({.buffer = std::move(buffer), .defined = true, .held = true});
  }
  runtime::ErrorPropagation propagation(trace);
  executable.bind(replayed, kThreads)->run(trace, propagation, runtime::Signals());
  EXPECT_FALSE(propagation.any());
  for (size_t i = 0; i < buffers.size(); ++i) {
    runtime::bring_to_host(*trace.slots[i].buffer, false);
    std::memcpy(buffers[i].data(), trace.slots[i].buffer->memory.data(), buffers[i].size());
  }
  return buffers;
}

testing::AssertionResult same(ir::DType dtype, const ir::Bytes& got, const ir::Bytes& want,
                              double tolerance) {
  const std::vector<double> a = to_values(dtype, got), b = to_values(dtype, want);
  for (size_t i = 0; i < b.size(); ++i) {
    if (a.at(i) == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * std::max(1.0, std::abs(b[i]))) {
      continue;
    }
    return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << b[i];
  }
  // Doubles do not tell all 64-bit integers apart.
  if (!ir::is_float(dtype) && got != want) return testing::AssertionFailure() << "bytes differ";
  return testing::AssertionSuccess();
}

}  // namespace tarry::test
