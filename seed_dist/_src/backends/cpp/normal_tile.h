// Some columns of a plain, clipped, tanh or one-bound normal, from parameters to moments and from
// actions to the normal's own terms. The formulas are those of std_fns.py, bounds.py, tanh.py and
// one_bound.py.
//
// Each step is a short loop over the tile's vectors, so that the CPU overlaps its iterations.
#pragma once

#include <cmath>

#include "lanes.h"
#include "special.h"

namespace seed_dist::normal {

constexpr int kTile = 20;  // Vectors.
using Columns = Floats[kTile];

struct Moments {
  Columns loc, raw, std;
  Columns inverse;  // 1 / std.
  Columns slope;    // The gradient of std by raw, if it was asked for.
};

// Actions in the normal's terms.
struct Preimage {
  Columns x;
  Columns side;   // +-1 in a tail, else 0.
  Columns slope;  // Of the tanh or the softplus at x. Any positive number in a tail.
  Columns bend;   // Minus the derivative of log(slope) by x.
  bool has_tail[kTile];
};

// The gradient that reaches each vector of a tile's shares of one quantity.
struct Upstream {
  Columns values;
  int step;  // 0 if they all get the first value.

  const Floats& operator[](int j) const { return values[j * step]; }
};

class Tile {
 public:
  explicit Tile(const Piece& piece)
      : piece_(piece),
        segment_(piece.segment),
        lanes_(piece.lanes),
        floats_(piece.batch.plan.floats + segment_.floats_offset),
        bounds_step_(segment_.bounds_width > 1) {
    for (int k = 0; k < kBounds && !bounds_step_; ++k) bounds_[k][0] = floats_[kScalars + k];
  }

  // Moves on to the next columns, if there are any.
  bool advance() {
    first += size;
    size = std::min<int64_t>(lanes_.wide ? kTile * kLanes : kTile, segment_.size - first);
    vectors = lanes_.vectors(size);
    for (int k = 0; k < kBounds && bounds_step_ && size; ++k) {
      lanes_.load_shared(floats_ + kScalars + k * segment_.size + first, size, bounds_[k]);
    }
    return size > 0;
  }

  bool squashed() const { return segment_.kind == Kind::kTanh; }
  bool one_bound() const { return segment_.kind == Kind::kOneBound; }
  bool curved() const { return squashed() || one_bound(); }
  float scalar(Scalar which) const { return floats_[which]; }
  const Floats& bound(Bound which, int j) const { return bounds_[which][j * bounds_step_]; }

  void load(const Matrix& parameters, Moments& to, bool with_slope) const {
    lanes_.load(parameters, segment_.parameter_column + first, size, to.loc);
    lanes_.load(parameters, segment_.scale_column + first, size, to.raw, 1);
    const Floats shift = scalar(kShift), floor = scalar(kMinStd);
    const int n = vectors;
    const Ahead next_locs = ahead(parameters, segment_.parameter_column);
    const Ahead next_scales = ahead(parameters, segment_.scale_column);
    if (segment_.std_kind == StdKind::kSoftplus) {
      for (int j = 0; j < n; ++j) {
        next_locs.fetch(j);
        to.slope[j] = precise_exp(-abs(to.raw[j] + shift));
      }
      for (int j = 0; j < n; ++j) {
        next_scales.fetch(j);
        const Floats x = to.raw[j] + shift, e = to.slope[j];
        to.std[j] = at_least(x, 0) + log1p_near_zero(e) + floor;
        if (with_slope) to.slope[j] = select(x > 0, 1, e) / (1 + e);
      }
    } else if (segment_.std_kind == StdKind::kSafeExp) {
      for (int j = 0; j < n; ++j) {
        next_locs.fetch(j);
        next_scales.fetch(j);
        to.slope[j] = precise_exp(clip(to.raw[j] + shift, -kExpLimit, kExpLimit));
        to.std[j] = to.slope[j] + floor;
      }
    } else {
      for (int j = 0; j < n; ++j) to.std[j] = select(to.raw[j] < 0, NAN, to.raw[j]);
      std::fill_n(to.slope, n, 1);
    }
    if (scalar(kMaxStd) < kInfinity) cap(to);
    for (int j = 0; j < n; ++j) {
      to.std[j] += keep(to.std[j] > kHugeStd, kInfinity);
      to.inverse[j] = 1 / to.std[j];
    }
  }

  void load(int quantity, Upstream& to) const {
    const Matrix& from = piece_.batch.quantities[quantity];
    to.step = from.data && piece_.batch.by_element();
    if (to.step) return lanes_.load(from, segment_.action_column + first, size, to.values);
    to.values[0] = piece_.upstream(quantity, 0);
  }

  // q's std less p's, to five digits however close they are.
  SEED_DIST_INLINE Floats std_change(const Moments& p, const Moments& q, int j) const {
    if (segment_.std_kind == StdKind::kGiven) return q.std[j] - p.std[j];
    const Floats step = q.raw[j] - p.raw[j];
    Floats close = 0.5f * step * (p.slope[j] + q.slope[j]);
    if (segment_.std_kind == StdKind::kSafeExp) {
      close = keep(abs(p.raw[j] + scalar(kShift) + 0.5f * step) < kExpLimit, close);
    }
    return select(abs(step) < 0.01f, close, q.std[j] - p.std[j]);
  }

  void pull(Preimage& to) const {
    lanes_.load(piece_.batch.actions, segment_.action_column + first, size, to.x);
    const int n = vectors;
    if (!curved()) {
      for (int j = 0; j < n; ++j) to.x[j] = (to.x[j] - bound(kMiddle, j)) * bound(kInverseHalf, j);
      std::fill_n(to.has_tail, n, false);
      return;
    }
    for (int j = 0; j < n; ++j) {
      const Mask above = to.x[j] >= bound(kHighTail, j), below = to.x[j] <= bound(kLowTail, j);
      to.has_tail[j] = any(above | below);
      if (to.has_tail[j]) to.side[j] = select(above, 1, keep(below, -1));
    }
    squashed() ? invert_tanh(to) : invert_softplus(to);
    for (int j = 0; j < n; ++j) {
      if (to.has_tail[j])
        to.x[j] = select(to.side[j] == 0, to.x[j], to.side[j] * bound(kTailEdge, j));
    }
  }

  // The action for a value of the normal. `slope` receives its derivative.
  SEED_DIST_INLINE Floats push(const Floats& x, int j, Floats& slope) const {
    slope = 1;
    if (segment_.kind == Kind::kNormal) return x;
    if (one_bound()) {
      const Floats outward = scalar(kSign) * x, e = precise_exp(-abs(x));
      slope = select(outward > 0, 1, e) / (1 + e);
      return bound(kMiddle, j) + scalar(kSign) * (at_least(outward, 0) + log1p_near_zero(e));
    }
    const Floats y = squashed() ? tanh(x) : x;
    const Floats action = bound(kMiddle, j) + bound(kHalf, j) * y;
    const Mask above = (y >= 1) | (action > bound(kHigh, j)),
               below = (y <= -1) | (action < bound(kLow, j));
    slope = keep(~(above | below), squashed() ? bound(kHalf, j) * (1 - y * y) : bound(kHalf, j));
    return select(above, bound(kHigh, j), select(below, bound(kLow, j), action));
  }

  // Writes the gradient of the parameters, from those of their moments.
  void store_gradient(const Matrix& to, const Moments& at, const Columns& by_loc,
                      Columns& by_std) const {
    const Ahead next_locs = ahead(to, segment_.parameter_column);
    const Ahead next_scales = ahead(to, segment_.scale_column);
    for (int j = 0; j < vectors; ++j) {
      next_locs.fetch(j);
      next_scales.fetch(j);
      by_std[j] = by_std[j] * at.slope[j];
    }
    lanes_.store(to, segment_.parameter_column + first, size, by_loc);
    lanes_.store(to, segment_.scale_column + first, size, by_std);
  }

  int64_t first = 0;
  int size = 0;
  int vectors = 0;

 private:
  static constexpr float kExpLimit = 15;
  static constexpr float kHugeStd = 1e30f;

  // Bends the stds and their slopes, as `BuiltInStd` does.
  void cap(Moments& at) const {
    const float most = scalar(kMaxStd), half = (most - scalar(kMinStd)) / 2;
    for (int j = 0; j < vectors; ++j) {
      const Floats u = clip((at.std[j] - scalar(kMinStd)) / half - 1, 0, 1e6f);
      const Floats root = sqrt(1 + u * u);
      at.std[j] = select(u > 0, most - half / (root * (root + u)), at.std[j]);
      at.slope[j] = at.slope[j] / (root * root * root);
    }
  }

  // These two turn the actions in `to.x` into values of the normal, outside its tails.

  void invert_tanh(Preimage& to) const {
    const int n = vectors;
    for (int j = 0; j < n; ++j) {
      Floats action = to.x[j];
      if (to.has_tail[j]) action = select(to.side[j] == 0, action, bound(kMiddle, j));
      const Floats y = (action - bound(kMiddle, j)) * bound(kInverseHalf, j);
      const Floats gap =
          select(y < 0, action - bound(kLow, j), bound(kHigh, j) - action) * bound(kInverseHalf, j);
      to.bend[j] = 2 * y;
      to.slope[j] = gap * (2 - gap);
      to.x[j] = abs(to.bend[j]) / gap;
    }
    const Actions& actions = piece_.batch.actions;
    const Ahead next =
        ahead({static_cast<float*>(actions.data), actions.width}, segment_.action_column);
    for (int j = 0; j < n; ++j) {
      next.fetch(j);
      to.x[j] = times_sign(0.5f * log(1 + to.x[j], to.x[j]), to.bend[j]);
    }
  }

  void invert_softplus(Preimage& to) const {
    const float sign = scalar(kSign);
    for (int j = 0, n = vectors; j < n; ++j) {
      Floats gap = sign * (to.x[j] - bound(kMiddle, j));
      if (to.has_tail[j]) gap = select(to.side[j] == 0, gap, 1);
      to.slope[j] = -expm1(-gap);
      to.bend[j] = sign * (to.slope[j] - 1);
      to.x[j] = sign * (gap + log(to.slope[j]));
    }
  }

  // What follows this tile's columns from `column` on: the next tile of a long row, or the next
  // rows.
  Ahead ahead(const Matrix& matrix, int64_t column) const {
    if (!lanes_.wide || first + size == segment_.size) {
      return lanes_.ahead(matrix, lanes_.wide ? column : column + first);
    }
    return {reinterpret_cast<uintptr_t>(matrix.row(lanes_.first_row) + column + first + size)};
  }

  const Piece& piece_;
  const Segment& segment_;
  const Lanes& lanes_;
  const float* const floats_;
  const int bounds_step_;  // 0 if all columns share their bounds, and else 1.
  Columns bounds_[kBounds];
};

}  // namespace seed_dist::normal
