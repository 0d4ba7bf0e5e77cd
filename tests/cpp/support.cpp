#include "support.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/device.h"
#include "ir/element.h"
#include "runtime/exec/execution.h"

namespace tarry::test {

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

runtime::Device& device() {
  settings().cache_dir.set("");
  if (runtime::devices().empty()) runtime::choose_devices({&cpu::device()});
  return *runtime::devices()[0];
}

runtime::BufferRef upload(const ir::Bytes& bytes) {
  runtime::BufferRef buffer(new runtime::Buffer(std::ssize(bytes), device()));
  std::ranges::copy(bytes, device().map(*buffer, runtime::MapMode::Upload));
  buffer->defined = true;
  return buffer;
}

ir::Bytes download(runtime::Buffer& buffer) {
  const char* data = device().map(buffer, runtime::MapMode::Read);
  return {data, data + buffer.bytes};
}

std::unique_ptr<runtime::Executable> compile(ir::Graph& graph) {
  return device().compile(graph, kThreads);
}

Buffers run(const runtime::Executable& executable, const Words& replayed, Buffers buffers,
            const Words& scalars, int threads) {
  std::vector<runtime::BufferRef> references;
  runtime::Arguments arguments{{}, scalars};
  for (const ir::Bytes& bytes : buffers)
    arguments.buffers.push_back(references.emplace_back(upload(bytes)).get());
  const auto program = std::make_shared<runtime::Program>();
  program->dependences.slots.resize(buffers.size());
  const runtime::BoundProgram bound{program, executable.bind(replayed, threads), threads};
  runtime::ErrorPropagation propagation(arguments.buffers, []() -> runtime::Dependences {
    throw std::runtime_error("a check has failed");
  });
  runtime::Execution execution{bound, arguments, propagation};
  bound.binding->run(execution);
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = download(*references[i]);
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
