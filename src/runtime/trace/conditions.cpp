#include "runtime/trace/conditions.h"

#include <algorithm>

namespace tarry::runtime {

Conditions::Conditions(const Dependences& dependences)
    : dependences_(dependences), of_effect_(dependences.effects.size(), kNever) {
  struct State {
    int poisoned = kNever;  // the condition under which the buffer is poisoned
    int wrong = kNever;     // the condition under which the fused program's value is invalid
  };
  std::vector<State> states(dependences.slots.size());
  number({});
  for (int index = 0; index < std::ssize(dependences.ops); ++index) {
    const Dependences::Op& op = dependences.ops[index];
    const std::span effects = dependences.effects_of(op);
    const int own = op.may_fail ? of_failure(index) : kNever;
    int skipped = own;
    for (const Effect& effect : effects) {
      if (effect.depends()) skipped = join(skipped, states[effect.slot].poisoned);
    }
    const auto fuses = [&](const Effect& effect) {
      const State& state = states[effect.slot];
      // Otherwise poisoning would need two ops to fail, and a condition can express only "any of".
      const bool is_plain = effect.poisons || skipped == kNever || implies(state.poisoned, skipped);
      return effect.reads ? implies(state.wrong, skipped) : is_plain;
    };
    if (!std::ranges::all_of(effects, fuses)) {
      splits.push_back(index);
      std::ranges::fill(states, State());
      skipped = own;
    }
    for (size_t i = 0; i < effects.size(); ++i) {
      if (!effects[i].writes) continue;
      State& state = states[effects[i].slot];
      if (effects[i].poisons || skipped == kNever) state.poisoned = skipped;
      if (skipped != state.poisoned) of_effect_[op.first_effect + i] = skipped;
      state.wrong = effects[i].replaces ? skipped : join(state.wrong, skipped);
    }
  }
}

std::vector<int> Conditions::records_of(int condition) const {
  const Set& set = *sets_[condition];
  std::vector<int> records;
  for (size_t bit = 0; bit < 64 * set.size(); ++bit) {
    if ((set[bit / 64] >> bit % 64 & 1) != 0) records.push_back(fallible_[bit]);
  }
  return records;
}

int Conditions::number(Set set) {
  const auto [entry, is_new] = numbers_.try_emplace(std::move(set), sets_.size());
  if (is_new) sets_.push_back(&entry->first);
  return entry->second;
}

int Conditions::of_failure(int record) {
  Set set(fallible_.size() / 64 + 1);
  set.back() = uint64_t{1} << fallible_.size() % 64;
  fallible_.push_back(record);
  return number(std::move(set));
}

int Conditions::join(int a, int b) {
  if (a == b || a == kNever || b == kNever) return std::max(a, b);
  if (sets_[a]->size() < sets_[b]->size()) std::swap(a, b);
  Set both = *sets_[a];
  std::ranges::transform(*sets_[b], both, both.begin(), std::bit_or());
  return number(std::move(both));
}

}  // namespace tarry::runtime
