// The plain, clipped, tanh and one-bound normal, with the formulas of
// families/continuous/gaussian.py.

#include "families.h"
#include "log_cosh.h"
#include "noise.h"
#include "normal_tile.h"

namespace seed_dist::normal {
namespace {

// What the quantities are computed from. q is the policy at the parameters, and p the old one.
struct Inputs {
  Moments q, p;
  Preimage action;

  void load(const Batch& batch, const Tile& tile) {
    const bool changes = batch.task == Task::kEvaluate && batch.compares();
    tile.load(batch.parameters, q, changes || batch.task == Task::kParametersGradient);
    if (batch.compares()) tile.load(batch.old, p, changes || batch.task == Task::kOldGradient);
    if (batch.scores_actions()) tile.pull(action);
  }

  SEED_DIST_INLINE Floats standard(const Moments& at, int j) const {
    return (action.x[j] - at.loc[j]) * at.inverse[j];
  }
};

void log_prob(const Tile& tile, const Inputs& in, Columns& terms) {
  const int n = tile.vectors;
  for (int j = 0; j < n; ++j) {
    terms[j] = log(tile.curved() ? in.q.std[j] * in.action.slope[j] : in.q.std[j]);
  }
  for (int j = 0; j < n; ++j) {
    const Floats z = in.standard(in.q, j);
    Floats score = log_normal_pdf(z) - terms[j];
    if (in.action.has_tail[j]) {
      const Floats side = in.action.side[j];
      score = select(side == 0, score, log_ndtr(-side * z) - tile.bound(kLogTailWidth, j));
    }
    terms[j] = score - tile.bound(kLogHalf, j);
  }
}

void entropy(const Tile& tile, const Moments& q, Columns& terms) {
  const int n = tile.vectors;
  const float constant = kLogSqrt2Pi + 0.5f + (tile.squashed() ? 2 * kLog2 : 0);
  for (int j = 0; j < n; ++j) {
    // The loc need not enter the entropy, but a NaN there must show.
    terms[j] =
        log(q.std[j]) + (tile.bound(kLogHalf, j) + constant) + keep(q.loc[j] != q.loc[j], q.loc[j]);
  }
  // The log-slope of a tanh is 2 log 2 - 2 log(2 cosh x), and that of a softplus is
  // +-x / 2 - log(2 cosh(x / 2)).
  if (tile.squashed()) {
    for (int j = 0; j < n; ++j) terms[j] -= 2 * abs(q.loc[j]);
    log_cosh::add_excess(q.loc, q.std, n, 1, -2, terms);
  } else if (tile.one_bound()) {
    for (int j = 0; j < n; ++j) terms[j] += at_most(tile.scalar(kSign) * q.loc[j], 0);
    log_cosh::add_excess(q.loc, q.std, n, 0.5f, -1, terms);
  }
}

// How the std has moved, for the log-ratio and for KL.
struct StdChange {
  Columns difference;  // q's less p's.
  Columns log_ratio;   // log(p's / q's).

  void compute(const Tile& tile, const Inputs& in) {
    const int n = tile.vectors;
    for (int j = 0; j < n; ++j) difference[j] = tile.std_change(in.p, in.q, j);
    for (int j = 0; j < n; ++j) {
      log_ratio[j] = log(in.p.std[j] * in.q.inverse[j], -difference[j] * in.q.inverse[j]);
      const Mask out_of_range = ~(abs(log_ratio[j]) < kInfinity);
      if (__builtin_expect(any(out_of_range), 0)) {
        const Floats plain = keep(difference[j] != 0, log(in.p.std[j]) - log(in.q.std[j]));
        log_ratio[j] = select(out_of_range, plain, log_ratio[j]);
      }
    }
  }
};

void log_ratio(const Tile& tile, const Inputs& in, const StdChange& std, Columns& terms) {
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats old_z = in.standard(in.p, j), z = in.standard(in.q, j);
    const Floats step = (in.p.loc[j] - in.q.loc[j] - old_z * std.difference[j]) * in.q.inverse[j];
    const Mask close = (abs(step) < 0.5f) & (abs(std.difference[j]) < 0.5f * in.p.std[j]);
    const Floats squares = select(close, step, z - old_z) * (0.5f * z + 0.5f * old_z);
    const Floats given = abs(in.action.x[j]) + abs(in.p.loc[j]) + abs(in.q.loc[j]);
    terms[j] = std.log_ratio[j] - keep((given != given) | ~is_infinite(std.log_ratio[j]), squares);
    if (in.action.has_tail[j]) {
      const Floats inward = -in.action.side[j];
      Floats tail = log_ndtr_step(inward * old_z, inward * step);
      if (any(~close & (inward != 0))) {
        tail = select(close, tail, log_ndtr(inward * z) - log_ndtr(inward * old_z));
      }
      terms[j] = select(inward == 0, terms[j], tail);
    }
  }
}

void kl(const Tile& tile, const Inputs& in, const StdChange& std, Columns& terms) {
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats z = (in.p.loc[j] - in.q.loc[j]) * in.q.inverse[j],
                 v = -std.difference[j] * in.q.inverse[j];
    terms[j] = 0.5f * (z * z + v * v) + log_remainder(v, std.log_ratio[j]);
  }
}

// Adds `upstream(j)` times the gradient of the actions' score under `at`.
template <class Weight>
void add_score_gradient(const Tile& tile, const Inputs& in, const Moments& at, Weight upstream,
                        Columns& by_loc, Columns& by_std) {
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats z = in.standard(at, j), scale = upstream(j) * at.inverse[j];
    Floats pull = z, spread = z * z - 1;
    if (in.action.has_tail[j]) {
      const Floats side = in.action.side[j], tail = side * log_ndtr_slope(-side * z);
      pull = select(side == 0, pull, tail);
      spread = select(side == 0, spread, tail * z);
    }
    by_loc[j] += scale * pull;
    by_std[j] += scale * spread;
  }
}

// Adds `upstream` times the gradient of KL(p, q) by p's moments, or else by q's.
void add_kl_gradient(const Tile& tile, const Inputs& in, bool by_old, const Upstream& of_kl,
                     Columns& by_loc, Columns& by_std) {
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats inverse = in.q.inverse[j], z = (in.p.loc[j] - in.q.loc[j]) * inverse;
    const Floats v = (in.p.std[j] - in.q.std[j]) * inverse, upstream = of_kl[j];
    if (by_old) {
      by_loc[j] += upstream * z * inverse;
      by_std[j] += upstream * (v * in.p.inverse[j]) * (2 + v);
    } else {
      by_loc[j] -= upstream * z * inverse;
      by_std[j] -= upstream * (v * (2 + v) + z * z) * inverse;
    }
  }
}

void actions_gradient(const Batch& batch, const Tile& tile, const Inputs& in,
                      const Upstream (&upstream)[kQuantities], Columns& gradient) {
  for (int j = 0; j < tile.vectors; ++j) {
    const Floats pull = in.standard(in.q, j) * in.q.inverse[j];
    Floats by_x = batch.wants(kLogProb) ? -upstream[kLogProb][j] * pull : 0;
    if (batch.wants(kLogRatio)) {
      const Floats old_pull = in.standard(in.p, j) * in.p.inverse[j];
      // A fused multiply-add would leave a rounding error between equal policies.
      const Mask equal = (pull == old_pull) & ~is_infinite(pull);
      by_x += upstream[kLogRatio][j] * keep(~equal, old_pull - pull);
    }
    if (tile.curved())
      by_x = (by_x + upstream[kLogProb][j] * in.action.bend[j]) / in.action.slope[j];
    if (in.action.has_tail[j]) by_x = keep(in.action.side[j] == 0, by_x);
    gradient[j] = by_x * tile.bound(kInverseHalf, j);
  }
}

// Standard normal noise for the tile.
void draw(const Piece& piece, const Tile& tile, Columns& noise) {
  static_assert(kTile <= kMostNoise);
  load_noise(piece.batch, piece.lanes, piece.segment.noise_column + tile.first, tile.size, noise);
  for (int j = 0, n = tile.vectors; j < n; ++j) noise[j] = ndtri(noise[j]);
}

void differentiate_sample(const Piece& piece) {
  Moments q;
  Columns by_loc, by_std;
  for (Tile tile(piece); tile.advance();
       tile.store_gradient(piece.batch.result, q, by_loc, by_std)) {
    tile.load(piece.batch.parameters, q, true);
    draw(piece, tile, by_std);
    piece.lanes.load(piece.batch.upstream, piece.segment.action_column + tile.first, tile.size,
                     by_loc);
    for (int j = 0; j < tile.vectors; ++j) {
      Floats slope;
      tile.push(q.loc[j] + q.std[j] * by_std[j], j, slope);
      by_loc[j] = keep(slope != 0, by_loc[j] * slope);
      by_std[j] = by_std[j] * by_loc[j];
    }
  }
}

}  // namespace

void evaluate(const Piece& piece) {
  const Batch& batch = piece.batch;
  Inputs in;
  StdChange change;
  Columns terms;
  for (Tile tile(piece); tile.advance();) {
    in.load(batch, tile);
    if (batch.compares()) change.compute(tile, in);
    for (Quantity quantity : {kLogProb, kEntropy, kLogRatio, kKl}) {
      if (!batch.wants(quantity)) continue;
      if (quantity == kLogProb) log_prob(tile, in, terms);
      if (quantity == kEntropy) entropy(tile, in.q, terms);
      if (quantity == kLogRatio) log_ratio(tile, in, change, terms);
      if (quantity == kKl) kl(tile, in, change, terms);
      piece.add_columns(quantity, tile.first, tile.size, terms);
    }
  }
}

void differentiate(const Piece& piece) {
  const Batch& batch = piece.batch;
  if (batch.task == Task::kSampleGradient) return differentiate_sample(piece);
  Upstream upstream[kQuantities];
  const Upstream &of_entropy = upstream[kEntropy], &of_ratio = upstream[kLogRatio];
  const bool by_old = batch.task == Task::kOldGradient;
  Inputs in;
  Columns by_loc, by_std;
  for (Tile tile(piece); tile.advance();) {
    in.load(batch, tile);
    for (int k = 0; k < kQuantities && (!tile.first || batch.by_element()); ++k)
      tile.load(k, upstream[k]);
    if (batch.task == Task::kActionsGradient) {
      actions_gradient(batch, tile, in, upstream, by_loc);
      piece.lanes.store(batch.result, piece.segment.action_column + tile.first, tile.size, by_loc);
      continue;
    }
    const int n = tile.vectors;
    for (int j = 0; j < n; ++j) by_loc[j] = by_std[j] = 0;
    if (batch.wants(kKl)) add_kl_gradient(tile, in, by_old, upstream[kKl], by_loc, by_std);
    if (by_old && batch.wants(kLogRatio)) {
      add_score_gradient(tile, in, in.p, [&](int j) { return -of_ratio[j]; }, by_loc, by_std);
    }
    if (!by_old && batch.scores_actions()) {
      const auto of_score = [&](int j) { return upstream[kLogProb][j] + of_ratio[j]; };
      add_score_gradient(tile, in, in.q, of_score, by_loc, by_std);
    }
    if (!by_old && batch.wants(kEntropy)) {
      for (int j = 0; j < n; ++j) by_std[j] += of_entropy[j] * in.q.inverse[j];
      if (tile.squashed()) {
        log_cosh::add_gradient(in.q.loc, in.q.std, n, 1, -2, of_entropy, by_loc, by_std);
      } else if (tile.one_bound()) {
        for (int j = 0; j < n; ++j) by_loc[j] += 0.5f * tile.scalar(kSign) * of_entropy[j];
        log_cosh::add_gradient(in.q.loc, in.q.std, n, 0.5f, -1, of_entropy, by_loc, by_std);
      }
    }
    tile.store_gradient(batch.result, by_old ? in.p : in.q, by_loc, by_std);
  }
}

void sample(const Piece& piece) {
  const Batch& batch = piece.batch;
  const Matrix actions{static_cast<float*>(batch.actions.data), batch.actions.width};
  Moments q;
  Columns x;
  for (Tile tile(piece); tile.advance();) {
    const int n = tile.vectors;
    if (batch.task == Task::kMode) {
      piece.lanes.load(batch.parameters, piece.segment.parameter_column + tile.first, tile.size, x);
    } else {
      tile.load(batch.parameters, q, false);
      draw(piece, tile, x);
      for (int j = 0; j < n; ++j) x[j] = q.loc[j] + q.std[j] * x[j];
    }
    Floats unused_slope;
    for (int j = 0; j < n; ++j) x[j] = tile.push(x[j], j, unused_slope);
    piece.lanes.store(actions, piece.segment.action_column + tile.first, tile.size, x);
  }
}

}  // namespace seed_dist::normal
