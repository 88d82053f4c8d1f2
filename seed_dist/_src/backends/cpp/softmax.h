// The formulas of one categorical element, with the rules of families/discrete/softmax.py.
//
// A value that belongs to a row, such as its largest logit, is in every lane that holds that row.
#pragma once

#include <array>

#include "lanes.h"
#include "special.h"

namespace seed_dist::categorical {

constexpr float kHuge = 1e30f;
constexpr float kForbidden = -kHuge / 2;
constexpr float kVanishing = -746;

// Two sums over each row's choices. `add(j, first, second)` adds the terms of vector j.
template <class Add>
SEED_DIST_INLINE std::array<Floats, 2> sums(const Lanes& lanes, int64_t vectors, Add add) {
  constexpr int kRun = 64;  // Runs of a wide row are summed in double precision.
  double totals[2] = {};
  for (int64_t start = 0; start < vectors; start += kRun) {
    Floats first = 0, second = 0;
    const int64_t end = std::min(start + kRun, vectors);
    for (int64_t j = start; j < end; ++j) add(j, first, second);
    if (!lanes.wide) return {first, second};
    totals[0] += sum_of_lanes(first);
    totals[1] += sum_of_lanes(second);
  }
  return {float(totals[0]), float(totals[1])};
}

SEED_DIST_INLINE Floats row_max(const Lanes& lanes, const Floats& x) {
  return lanes.wide ? reduce(x, [](float a, float b) { return a > b ? a : b; }) : x;
}

struct Softmax {
  const Floats* logits;   // Clipped to +-kHuge.
  const Floats* weights;  // exp(logits - top).
  Floats top;
  Floats total;  // Of the weights. NaN if any logit is.
  Floats inverse_total;
  Floats mean;   // Of logits - top.
  bool extreme;  // Whether some choice may be forbidden.

  // Clips `x` in place, and fills `exponentials`. Not inlined, so that equal logits round equally.
  SEED_DIST_FLAT void compute(const Lanes& lanes, int64_t vectors, Floats* x, Floats* exponentials,
                              Ahead ahead) {
    Floats largest = -kHuge, smallest = kHuge;
    for (int64_t j = 0; j < vectors; ++j) {
      largest = at_least(largest, x[j]);
      smallest = at_most(smallest, x[j]);
    }
    extreme = any((largest > kHuge / 8) | (smallest < -kHuge / 8));
    if (extreme) {
      for (int64_t j = 0; j < vectors; ++j) x[j] = clip(x[j], -kHuge, kHuge);
    }
    largest = at_most(row_max(lanes, largest), kHuge);
    const auto [sum, moment] = sums(lanes, vectors, [&](int64_t j, Floats& sum, Floats& moment) {
      const Floats shifted = x[j] - largest, weight = exp(shifted);
      ahead.fetch(j);
      exponentials[j] = weight;
      sum += weight;
      moment += weight * shifted;
    });
    logits = x;
    weights = exponentials;
    top = largest;
    total = sum;
    inverse_total = 1 / sum;
    mean = moment * inverse_total;
  }

  SEED_DIST_INLINE Mask idle() const { return (top <= -kHuge) & (total > 0); }

  // Where the log-prob of a choice with this logit is -inf.
  SEED_DIST_INLINE Mask forbids(const Floats& logit, const Mask& invalid) const {
    return (invalid | (logit - top < kForbidden)) & ~idle() & (total > 0);
  }

  SEED_DIST_INLINE Floats log_prob(const Floats& logit, const Mask& invalid,
                                   const Floats& log_total) const {
    return select(forbids(logit, invalid), -kInfinity, keep(~idle(), logit - top - log_total));
  }
};

SEED_DIST_INLINE Mask either_idle(const Softmax& p, const Softmax& q) {
  return (p.idle() | q.idle()) & (p.total + q.total > 0);
}

// From two logits of one choice to log q - log p. Close logits are subtracted before any shift.
struct Change {
  Floats shift_p, shift_q, offset;

  SEED_DIST_INLINE Change(const Softmax& p, const Softmax& q, const Floats& log_total_change) {
    const Mask near = abs(q.top - p.top) < 1;
    shift_p = keep(~near, p.top);
    shift_q = keep(~near, q.top);
    offset = keep(near, q.top - p.top) + log_total_change;
  }

  SEED_DIST_INLINE Floats operator()(const Floats& logit_p, const Floats& logit_q) const {
    return ((logit_q - shift_q) - (logit_p - shift_p)) - offset;
  }
};

// Where KL(p, q) is +inf, since q forbids a choice that is possible under p.
SEED_DIST_INLINE Mask infinite_kl(const Lanes& lanes, int64_t vectors, const Softmax& p,
                                  const Softmax& q) {
  Mask found{};
  if (!q.extreme) return found;
  for (int64_t j = 0; j < vectors; ++j) {
    const Floats shifted = p.logits[j] - p.top;
    found = found | ((q.logits[j] - q.top - shifted < kForbidden) & (shifted >= kVanishing));
  }
  if (lanes.wide && any(found)) found = ~Mask{};
  return found & (p.total + q.total > 0);
}

}  // namespace seed_dist::categorical
