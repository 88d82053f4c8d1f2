// top_k and top_p, with the rules of families/discrete/controls.py, and no sort.
//
// One pass collects the few logits that can matter. A selection among those finds the last that
// stays, and another pass forbids the rest.

#include <cmath>
#include <functional>

#include "families.h"
#include "softmax.h"

namespace seed_dist::categorical {
namespace {

constexpr float kRounding = 1e-6f;  // Of a sum of probabilities.

// The choices that stay are those above `last`, and the first `ties` of those equal to it.
struct Cut {
  float last;
  int64_t ties;
};

// One element's logits as vectors, with -inf for NaN and for padding.
struct Logits {
  const Floats* data;
  int64_t vectors, choices;
};

// The cut that keeps the `count` largest of the candidates, which include every larger logit.
Cut keeping(int64_t count, std::vector<float>& candidates) {
  if (count > int64_t(candidates.size())) {  // The rest are -inf.
    return {-kInfinity, count - int64_t(candidates.size())};
  }
  const auto last = candidates.begin() + (count - 1);
  std::nth_element(candidates.begin(), last, candidates.end(), std::greater<>());
  return {*last, std::count(candidates.begin(), last + 1, *last)};
}

// Appends the lanes of `x` that are above `bar`.
SEED_DIST_INLINE void collect(const Floats& x, float bar, std::vector<float>& candidates) {
  if (!any(x > bar)) return;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (x.lanes()[lane] > bar) candidates.push_back(x.lanes()[lane]);
  }
}

Cut by_count(const Logits& logits, float k, std::vector<float>& candidates) {
  const int64_t count = k < float(logits.choices) ? std::max<int64_t>(k, 1) : logits.choices;
  float bar = -kInfinity;
  for (int64_t j = 0; j < logits.vectors; ++j) {
    collect(logits.data[j], bar, candidates);
    if (int64_t(candidates.size()) >= 2 * count + kLanes) {
      bar = keeping(count, candidates).last;
      candidates.resize(count);
    }
  }
  return keeping(count, candidates);
}

// exp(logit - top), summed over those of `count` logits that are at most `bar`.
// A whole vector must be readable past them.
double mass(const float* logits, int64_t count, float top, float bar = kInfinity) {
  const Lanes lanes{0, 1, true};
  const auto add = [&](int64_t j, Floats& sum, Floats&) {
    const Floats x = Floats::load(logits + j * kLanes), shifted = clip(x, -kHuge, kHuge) - top;
    if (!any(shifted > kVanishing)) return;  // As nearly all are after top_k.
    sum += keep((lanes.positions(j) < int32_t(count)) & (x <= bar), precise_exp(shifted));
  };
  return sums(lanes, lanes.vectors(count), add)[0].lanes()[0];
}

Cut by_mass(const Logits& logits, float p, std::vector<float>& candidates) {
  if (p >= 1) return {-kInfinity, logits.choices};
  Floats largest = -kHuge;
  for (int64_t j = 0; j < logits.vectors; ++j) largest = at_least(largest, logits.data[j]);
  const float top = std::min(row_max({0, 1, true}, largest).lanes()[0], kHuge);
  const float total = mass(logits.data->lanes(), logits.choices, top);
  // A choice stays if it and those below it weigh more than `spare`. So none stays that weighs
  // less than an even share of that.
  const float spare = (1 - p + kRounding) * total;
  const float least = top + std::log(spare / logits.choices) - 1;
  const float bar = top == -kHuge ? -kInfinity : std::nextafter(least, -kInfinity);
  for (int64_t j = 0; j < logits.vectors; ++j) collect(logits.data[j], bar, candidates);
  double below = mass(logits.data->lanes(), logits.choices, top, bar);
  const int64_t size = candidates.size();
  candidates.resize(size + kLanes);
  // The candidates before `low` stay. Those from `high` on do not, and are counted in `below`.
  int64_t low = 0;
  for (int64_t high = size; low < high;) {
    float* const first = candidates.data();
    const int64_t middle = (low + high) / 2;
    std::nth_element(first + low, first + middle, first + high, std::greater<>());
    const double rest = below + mass(first + middle, high - middle, top);
    if (float(rest) > spare) {
      low = middle + 1;
    } else {
      high = middle, below = rest;
    }
  }
  candidates.resize(size);
  return keeping(std::max<int64_t>(low, 1), candidates);
}

// Writes `forbidden` in the place of each choice that the cut leaves out. A NaN is not one.
void apply(Cut cut, const float* __restrict logits, int64_t count, float forbidden,
           float* __restrict to) {
  int32_t tied = 0;
  for (int64_t j = 0; j < count; ++j) {
    const float kept = to[j];
    to[j] = logits[j] < cut.last ? forbidden : kept;
    tied += logits[j] == cut.last;
  }
  for (int64_t j = count - 1; tied > cut.ties; --j) {
    if (logits[j] == cut.last) to[j] = forbidden, --tied;
  }
}

}  // namespace

void keep_best(const Batch& batch, int64_t first_row, int64_t end_row) {
  const bool gradient = batch.task == Task::kKeepBestGradient;
  Scratch scratch;
  std::vector<float> candidates;
  for (int64_t row = first_row; row < end_row; ++row) {
    const Lanes lanes{row, 1, true};
    float* const to = batch.result.row(row);
    std::copy_n((gradient ? batch.upstream : batch.parameters).row(row), batch.result.width, to);
    const float setting = *batch.setting.row(row);
    for (const Segment& segment : batch.plan) {
      // A NaN marks a row that is already all NaN.
      if (segment.kind != Kind::kCategorical || std::isnan(setting)) continue;
      const int64_t choices = segment.choices, vectors = lanes.vectors(choices);
      Floats* const ordered = scratch.vectors(vectors);
      for (int64_t i = 0; i < segment.size; ++i) {
        const int64_t column = segment.parameter_column + i * choices;
        lanes.load(batch.parameters, column, choices, ordered, -kInfinity);
        for (int64_t j = 0; j < vectors; ++j) ordered[j] = at_least(-kInfinity, ordered[j]);
        candidates.clear();
        const Cut cut = (batch.wanted & kByMass ? by_mass : by_count)({ordered, vectors, choices},
                                                                      setting, candidates);
        apply(cut, batch.parameters.row(row) + column, choices, gradient ? 0 : -kInfinity,
              to + column);
      }
    }
  }
}

}  // namespace seed_dist::categorical
