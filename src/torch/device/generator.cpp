#include "torch/device/generator.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "ir/philox.h"
#include "support/locks.h"
#include "torch/device/device.h"

namespace tarry::aten {
namespace {

class Generator : public c10::GeneratorImpl {
 public:
  // Users save this in checkpoints, as 16 bytes.
  struct State {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  };

  explicit Generator(State state)
      : GeneratorImpl(aten::device(), c10::DispatchKeySet(kDispatchKey)), state_(state) {}

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "tarry: the state of an xla generator has ",
                sizeof(State), " bytes, not ", state.numel());
    std::memcpy(&state_, state.data(), sizeof(State));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  GeneratorImpl* clone_impl() const override { return new Generator(state_); }

  State state_;
};

}  // namespace

std::array<int64_t, 2> Draw::stream() const {
  const uint64_t counter = ir::philox(ir::philox(offset, seed), seed >> 32);
  return {static_cast<uint32_t>(ir::philox(counter ^ seed, 0)), static_cast<int64_t>(counter)};
}

at::Generator new_generator() { return at::make_generator<Generator>(Generator::State()); }

const at::Generator& default_generator() {
  static const auto* const instance = [] {
    auto* generator = new at::Generator(new_generator());
    generator->seed();
    return generator;
  }();
  return *instance;
}

Draw next_draws(const std::optional<at::Generator>& given, uint64_t count) {
  const at::Generator& generator = given && given->defined() ? *given : default_generator();
  TORCH_CHECK(generator.device().type() == kDeviceType, "Expected a '", kDeviceName,
              "' device type for generator but found '", generator.device().type(), "'");
  const std::lock_guard not_forking(mutex_of(Rank::Generators));
  const std::lock_guard lock(generator.unsafeGetGeneratorImpl()->mutex_);
  auto* const own = generator.get<Generator>();
  Draw first{generator, own->current_seed(), own->get_offset()};
  own->set_offset(first.offset + count);
  return first;
}

}  // namespace tarry::aten
