#include "backends/cpu/conv/chain.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/conv/convolution_step.h"
#include "backends/cpu/machine/topology.h"

namespace tarry::cpu {
namespace {

// How many steps may lie between two links, such as those that prepare a norm's parameters.
constexpr int kReach = 4;
// Neighbouring threads both compute the lines between them, which may add this share of the work.
constexpr int64_t kLinesPerSharedLine = 8;

int64_t line_bytes(const ConvShape& g) { return 4 * g.width * g.in_channels; }

// The lines of the input that some lines of one output image read. Both count through the batch.
Range lines_read(const ConvShape& g, Range lines) {
  const int64_t image = lines.begin / g.out_height;
  const auto at = [&](int64_t line, int64_t below) {
    const int64_t y = (line - image * g.out_height) * g.stride_y - g.pad_y + below;
    return image * g.height + std::clamp<int64_t>(y, 0, g.height);
  };
  return {at(lines.begin, 0), at(lines.end - 1, g.reach_y())};
}

// Each thread has a window on each image between two links, which slides down it. Those windows
// lie at the start of the image's storage.
class ChainStep : public Step {
 public:
  explicit ChainStep(std::vector<std::unique_ptr<Step>> links) : links_(std::move(links)) {
    for (const auto& step : links_) absorb(*step);
    storages_ = std::max(std::ranges::max(reads), std::ranges::max(writes)) + 1;
  }

  int64_t work(const int64_t* numbers) const override {
    int64_t total = 0;
    for (const auto& step : links_) total += step->work(numbers);
    return total;
  }

  int64_t scratch_bytes(const int64_t* numbers, int threads) const override {
    int64_t total = 0;
    for (const auto& step : links_) total += round_up(step->scratch_bytes(numbers, threads), 64);
    return total;
  }

  std::string describe(const int64_t* numbers) const override {
    std::string text;
    for (const auto& step : links_) text += (text.empty() ? "" : "; ") + step->describe(numbers);
    return band_of(numbers, 1) > 0 ? "in bands {" + text + "}" : text;
  }

  void run(const Context& context) const override {
    const int64_t band = band_of(context.numbers, context.threads);
    if (band == 0) {
      for (const auto& step : links_) step->run(context);
      return;
    }
    std::vector<Link> links;
    Context own = context;
    for (size_t i = 0; i < links_.size(); ++i) {
      links.push_back({link(i).shape(own.numbers), link(i).by_lines(own)});
      own.scratch += round_up(link(i).scratch_bytes(own.numbers, own.threads), 64);
    }
    for (int64_t i = std::ssize(links) - 1, lines = band; i > 0; --i)
      lines = links[i].window_lines = window_for(links[i].shape, lines);
    const ConvShape& last = links.back().shape;
    const int64_t lines = last.batch * last.out_height;
    // More tasks than threads let the others take over from a thread that is delayed.
    int64_t tasks = context.threads;
    if (tasks > 1 && shares_few_lines(context.numbers, 2 * tasks)) tasks *= 2;
    parallel_for(tasks, context.threads, [&](int64_t task, int thread) {
      run_lines(context, links, share_of(lines, tasks, task), band, thread);
    });
  }

 private:
  struct Link {
    ConvShape shape;
    ConvolutionStep::Lines compute;
    int64_t window_lines = 0;  // on its input
    Range held = {0, 0};
  };

  const ConvolutionStep& link(size_t i) const {
    return static_cast<const ConvolutionStep&>(*links_[i]);
  }

  static int64_t window_for(const ConvShape& g, int64_t lines) {
    return std::min((lines - 1) * g.stride_y + g.reach_y(), g.height);
  }

  bool shares_few_lines(const int64_t* numbers, int64_t tasks) const {
    return std::all_of(links_.begin() + 1, links_.end(), [&](const auto& step) {
      const ConvShape g = static_cast<const ConvolutionStep&>(*step).shape(numbers);
      return g.batch * g.height / tasks >=
             kLinesPerSharedLine * std::max<int64_t>(g.reach_y() - g.stride_y, 1);
    });
  }

  // How many lines of the result to compute at a time, or 0 to run the links one after another.
  int64_t band_of(const int64_t* numbers, int threads) const {
    for (size_t i = 0; i < links_.size(); ++i) {
      if (!link(i).runs_by_lines(numbers)) return 0;
    }
    if (!shares_few_lines(numbers, threads)) return 0;
    const int64_t cache = topology().l2_bytes;
    const ConvShape second = link(1).shape(numbers), last = link(links_.size() - 1).shape(numbers);
    if (second.batch * second.height * line_bytes(second) < threads * cache / 2) return 0;
    // One line at a time may exceed the cache, and still saves the way to memory.
    int64_t band = 0;
    while (band < last.out_height &&
           windows_fit(numbers, band + 1, threads, band == 0 ? INT64_MAX : cache / 2))
      ++band;
    return band;
  }

  // Each window must also be a small part of a thread's share of its image.
  bool windows_fit(const int64_t* numbers, int64_t lines, int threads, int64_t bytes) const {
    for (size_t i = links_.size() - 1; i > 0; --i) {
      const ConvShape g = link(i).shape(numbers);
      lines = window_for(g, lines);
      bytes -= lines * line_bytes(g);
      if (bytes < 0 || 2 * lines * threads > g.batch * g.height) return false;
    }
    return true;
  }

  // The links see the whole of each image, at an address that puts the lines they need in a window.
  void run_lines(const Context& shared, std::vector<Link> links, Range all, int64_t band,
                 int thread) const {
    std::vector<char*> storages(shared.storages, shared.storages + storages_);
    Context context = shared;
    context.storages = storages.data();
    const auto compute = [&](const auto& self, size_t i, Range lines) -> void {
      if (lines.size() <= 0) return;
      Link& own = links[i];
      if (i > 0) {
        const Range needed = lines_read(own.shape, lines), held = std::exchange(own.held, needed);
        const int64_t bytes = line_bytes(own.shape),
                      kept = std::max<int64_t>(held.end - needed.begin, 0);
        const int storage = link(i).reads[0];
        char* const window = shared.storages[storage] + thread * own.window_lines * bytes;
        if (kept > 0)
          std::memmove(window, window + (needed.begin - held.begin) * bytes, kept * bytes);
        storages[storage] = window - needed.begin * bytes;
        self(self, i - 1, {needed.begin + kept, needed.end});
      }
      own.compute(context, lines, thread);
    };
    const int64_t height = links.back().shape.out_height;
    for (Range lines{0, all.begin}; lines.end < all.end;) {
      lines = {lines.end, std::min({lines.end + band, all.end, round_up(lines.end + 1, height)})};
      compute(compute, links.size() - 1, lines);
    }
  }

  std::vector<std::unique_ptr<Step>> links_;
  int storages_;
};

class Chainer {
 public:
  explicit Chainer(Plan& plan) : plan_(plan), steps_(plan.steps), users_(plan.storages.size()) {
    for (const auto& step : steps_) {
      for (const auto* storages : {&step->reads, &step->writes}) {
        for (int storage : *storages) {
          if (users_[storage].empty() || users_[storage].back() != step.get())
            users_[storage].push_back(step.get());
        }
      }
    }
  }

  void run() {
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const auto* middle = dynamic_cast<const ConvolutionStep*>(steps_[index].get());
      if (middle == nullptr || !middle->is_depthwise()) continue;
      std::vector<int> chain = {index};
      const auto extend = [&](int other) {
        if (other < 0 || other >= std::ssize(steps_)) return false;
        std::vector<int> longer = chain;
        longer.insert(other < index ? longer.begin() : longer.end(), other);
        if (!is_chain(longer, other)) return false;
        chain = std::move(longer);
        return true;
      };
      for (const int direction : {-1, 1}) {
        for (int distance = 1; distance <= kReach && !extend(index + direction * distance);)
          ++distance;
      }
      if (chain.size() > 1) index = replace(chain);
    }
  }

 private:
  bool passes_private_image(const ConvolutionStep& from, const ConvolutionStep& to) const {
    const int image = from.writes[0];
    return plan_.storages[image].slot == ir::kScratchBuffer && users_[image].size() == 2 &&
           from.updates.empty() &&
           std::ranges::count(from.writes, image) == std::ssize(from.writes) &&
           to.reads[0] == image && std::ranges::count(to.reads, image) == 1 &&
           std::ranges::count(to.writes, image) == 0 && to.takes_result_of(from);
  }

  // All links will run in the place of the last.
  bool is_chain(const std::vector<int>& chain, int newest) const {
    const auto* dense = dynamic_cast<const ConvolutionStep*>(steps_[newest].get());
    if (dense == nullptr || dense->is_depthwise()) return false;
    const auto link = [&](size_t i) {
      return static_cast<const ConvolutionStep*>(steps_[chain[i]].get());
    };
    const auto is_written_by_last = [&](int storage) {
      return std::ranges::count(steps_[chain.back()]->writes, storage) > 0;
    };
    for (size_t i = 0; i + 1 < chain.size(); ++i) {
      if (!passes_private_image(*link(i), *link(i + 1)) ||
          std::ranges::any_of(link(i)->reads, is_written_by_last))
        return false;
      for (int other = chain[i] + 1; other < chain.back(); ++other) {
        const Step& step = *steps_[other];
        if (std::ranges::count(chain, other) == 0 && (!step.is_kernel() || depends(step, *link(i))))
          return false;
      }
    }
    return true;
  }

  // Returns the index of the new step.
  int replace(const std::vector<int>& chain) {
    std::vector<std::unique_ptr<Step>> links;
    links.reserve(chain.size());
    for (int index : chain) links.push_back(std::move(steps_[index]));
    steps_[chain.back()] = std::make_unique<ChainStep>(std::move(links));
    const auto end = steps_.begin() + chain.back();
    steps_.erase(std::remove(steps_.begin() + chain.front(), end, nullptr), end);
    return chain.back() + 1 - static_cast<int>(chain.size());
  }

  const Plan& plan_;
  std::vector<std::unique_ptr<Step>>& steps_;
  std::vector<std::vector<const Step*>> users_;  // of each storage
};

}  // namespace

void chain_convolutions(Plan& plan) { Chainer(plan).run(); }

}  // namespace tarry::cpu
