// The step of a loop node. It schedules the body as a plan of its own, and runs that plan's steps
// once for each round, with the round's addresses.
#include <utility>

#include "backends/cpu/exec/library_steps.h"
#include "backends/cpu/schedule/schedule.h"
#include "ir/library/loop.h"
#include "runtime/exec/executor.h"

namespace tarry::cpu {
namespace {

using Role = ir::LoopPort::Role;

class ForStep : public Step {
 public:
  explicit ForStep(const LibraryCall& call) {
    const auto& loop = call.node.as<ir::LoopAttrs>();
    ir::Graph body = *loop.body;
    Plan plan = schedule(body, call.kernels, &call);
    steps_ = std::move(plan.steps);
    reverse_ = loop.reverse;
    rounds_ = call.numbers.add({loop.rounds});
    body_numbers_ = call.numbers.add(plan.numbers.all);
    for (size_t i = kFirstStorage; i < plan.storages.size(); ++i) {
      const auto [slot, bytes] = plan.storages[i];
      storages_.push_back({.slot = slot, .bytes = call.numbers.add({bytes})});
    }
    for (const ir::LoopPort& port : loop.ports) {
      ports_.push_back({port.role,
                        port.is_input() ? call.input(port.index) : call.result(port.index),
                        call.numbers.add({port.bytes()})});
    }
  }

  int64_t work(const int64_t* numbers) const override {
    // Only the steps of one round can share threads.
    int64_t most = 0;
    for (const auto& step : steps_) most = std::max(most, step->work(numbers + body_numbers_));
    return most;
  }

  int64_t rounds(const int64_t* numbers) const override { return numbers[rounds_]; }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    int64_t most = 0;
    const int64_t* body = numbers + body_numbers_;
    for (const auto& step : steps_)
      most = std::max(most, step->scratch_bytes(body, step->threads(body, threads)));
    return lay_out(numbers).end + most;
  }

  void run(const Context& outer) const override {
    const Layout layout = lay_out(outer.numbers);
    const int64_t rounds = outer.numbers[rounds_];
    std::vector<char*> ports(ports_.size()), storages(kFirstStorage + storages_.size());
    storages[kScalarStorage] = outer.storages[kScalarStorage];
    Context context{outer.numbers + body_numbers_, storages.data(), outer.scratch + layout.end,
                    outer.threads, outer.execution};
    std::vector<int> threads(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i)
      threads[i] = steps_[i]->threads(context.numbers, outer.threads);
    for (int64_t round = 0; round < rounds && !runtime::Executor::is_cancelled(); ++round) {
      move_ports(outer, layout, round, ports);
      for (size_t i = 0; i < storages_.size(); ++i) {
        const int64_t slot = storages_[i].slot;
        storages[kFirstStorage + i] =
            slot == ir::kScratchBuffer ? outer.scratch + layout.temporaries[i] : ports[slot];
      }
      context.round = round;
      for (size_t i = 0; i < steps_.size(); ++i) {
        context.kept = outer.scratch + layout.kept[i];
        context.threads = threads[i];
        steps_[i]->run(context);
      }
    }
  }

  std::string describe(const int64_t* numbers) const override {
    std::string text;
    for (const auto& step : steps_)
      text += (text.empty() ? "" : "; ") + step->describe(numbers + body_numbers_);
    return std::to_string(numbers[rounds_]) + " rounds of {" + text + "}";
  }

 private:
  // In these two, `bytes` is a position among the numbers.
  struct BodyStorage {
    int64_t slot;
    int bytes;
  };
  struct Port {
    Role role;
    Array array;
    int bytes;
  };
  // Offsets in the scratch memory, by storage, by port and by step. The steps' own scratch follows.
  struct Layout {
    std::vector<int64_t> temporaries, carries, kept;
    int64_t end = 0;
  };

  Layout lay_out(const int64_t* numbers) const {
    Layout layout;
    const auto take = [&](int64_t bytes) {
      return std::exchange(layout.end, layout.end + round_up(bytes, 64));
    };
    for (const auto [slot, bytes] : storages_)
      layout.temporaries.push_back(take(slot == ir::kScratchBuffer ? numbers[bytes] : 0));
    for (const Port& port : ports_)
      layout.carries.push_back(take(port.role == Role::Next ? numbers[port.bytes] : 0));
    for (const auto& step : steps_)
      layout.kept.push_back(take(step->kept_bytes(numbers + body_numbers_)));
    return layout;
  }

  // Changes the ports' addresses from those of the round before.
  void move_ports(const Context& outer, const Layout& layout, int64_t round,
                  std::vector<char*>& addresses) const {
    const int64_t left = outer.numbers[rounds_] - 1 - round;
    for (size_t i = 0; i < ports_.size(); ++i) {
      const View view = ports_[i].array.view(outer);
      switch (ports_[i].role) {
        case Role::Invariant: addresses[i] = view.data; break;
        case Role::Carry: addresses[i] = round == 0 ? view.data : addresses[i + 1]; break;
        // A carry alternates between two places, so that the last round writes to the result.
        case Role::Next:
          addresses[i] = left % 2 == 0 ? view.data : outer.scratch + layout.carries[i];
          break;
        default:
          addresses[i] =
              view.data + (reverse_ ? left : round) * view.strides[0] * ir::size_of(view.dtype);
      }
    }
  }

  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<BodyStorage> storages_;
  std::vector<Port> ports_;
  int rounds_, body_numbers_;  // positions among the numbers
  bool reverse_;
};

// The rounds' parts of an input may lie any distance apart.
bool is_row_major_in_each_round(const ir::Node& node, size_t input, const ir::Window& window) {
  const ir::LoopPort& port =
      *std::ranges::find_if(node.as<ir::LoopAttrs>().ports, [&](const ir::LoopPort& port) {
        return port.is_input() && std::cmp_equal(port.index, input);
      });
  const ir::Shape wanted = ir::row_major(port.shape).strides;
  return std::equal(wanted.begin(), wanted.end(), window.strides.end() - wanted.size());
}

const LibraryTable kTable = {{ir::kLoop, make_step<ForStep>, is_row_major_in_each_round}};

}  // namespace
}  // namespace tarry::cpu
