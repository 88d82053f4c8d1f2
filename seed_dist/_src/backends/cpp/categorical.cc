// Categorical elements and bits. A bit is a choice between logits 0 and its parameter.

#include <cmath>
#include <type_traits>

#include "families.h"
#include "noise.h"
#include "softmax.h"

namespace seed_dist::categorical {
namespace {

// Narrow elements are loaded several at a time, up to these many elements and logits.
constexpr int kTileElements = 16;
constexpr int kTileLogits = 96;

constexpr float kUniformStep = 0x1p-23f;

// Neighbouring elements of a segment, with vectors to work in.
class Tile {
 public:
  explicit Tile(const Piece& piece)
      : vectors(piece.lanes.vectors(piece.segment.choices)),
        lanes_(piece.lanes),
        segment_(piece.segment),
        capacity_(lanes_.wide ? 1 : std::min<int>(kTileElements, kTileLogits / int(vectors))) {
    logits = piece.scratch.vectors(2 * (capacity_ + 1) * vectors);
    weights = logits + capacity_ * vectors;
    old_weights = weights + vectors;
    old_logits = old_weights + vectors;
  }

  // Moves on to the next elements, if there are any.
  bool advance() {
    first += size;
    size = std::min<int64_t>(capacity_, segment_.size - first);
    return size > 0;
  }

  void load(const Matrix& parameters, Floats* to, float padding = -kInfinity) const {
    lanes_.load(parameters, column(), size * segment_.logits_per_element(), to, padding);
    if (segment_.kind != Kind::kBits) return;
    for (int i = size - 1; i >= 0; --i) {
      to[2 * i + 1] = to[i];
      to[2 * i] = 0;
    }
  }

  void store(const Matrix& gradient, Floats* from) const {
    if (segment_.kind == Kind::kBits) {
      for (int i = 0; i < size; ++i) from[i] = from[2 * i + 1];
    }
    lanes_.store(gradient, column(), size * segment_.logits_per_element(), from);
  }

  // Sets `index` to the choice that each action stands for, or to -1 if there is none.
  void load(const Actions& actions) {
    actions.visit([&](const auto* data) {
      const int64_t start = segment_.start, choices = segment_.choices;
      for (int lane = 0; lane < (lanes_.wide ? 1 : kLanes); ++lane) {
        const auto* row = data + lanes_.row(lane) * actions.width + segment_.action_column + first;
        for (int i = 0, count = size; i < count; ++i) {
          index[i].lanes()[lane] = choice_of(row[i], start, choices);
        }
      }
    });
    if (lanes_.wide) index[0] = index[0].lanes()[0];
  }

  // Writes the actions that `index` stands for.
  void store(const Actions& actions) const {
    actions.visit([&](auto* data) {
      for (int lane = 0; lane < lanes_.rows; ++lane) {
        auto* row = data + lanes_.row(lane) * actions.width + segment_.action_column + first;
        for (int i = 0; i < size; ++i) row[i] = segment_.start + index[i].lanes()[lane];
      }
    });
  }

  Ahead ahead(const Matrix& matrix, int i) const {
    return lanes_.ahead(matrix, column() + i * segment_.logits_per_element());
  }

  // The logit of element i's action, and any number if that is no choice.
  SEED_DIST_INLINE Floats chosen(const Softmax& softmax, int i) const {
    if (lanes_.wide) return softmax.logits->lanes()[std::max(0, index[0].lanes()[0])];
    Floats result = 0;
    for (int j = 0; j < vectors; ++j) result = select(index[i] == j, softmax.logits[j], result);
    return result;
  }

  const int64_t vectors;  // For each element.
  int64_t first = 0;
  int size = 0;
  Floats *logits, *old_logits;    // `size * vectors` of each.
  Floats *weights, *old_weights;  // For one element.
  Ints index[kTileElements];

 private:
  int64_t column() const {
    return segment_.parameter_column + first * segment_.logits_per_element();
  }

  template <class T>
  static int32_t choice_of(T action, int64_t start, int64_t choices) {
    if constexpr (std::is_floating_point_v<T>) {
      if (!(action >= T(-0x1p63) && action < T(0x1p63)) || T(int64_t(action)) != action) return -1;
    }
    const uint64_t choice = uint64_t(int64_t(action)) - uint64_t(start);
    return choice < uint64_t(choices) ? choice : -1;
  }

  const Lanes& lanes_;
  const Segment& segment_;
  const int capacity_;
};

// Calls `visit(tile, i, q, p)` for each element, with the softmax q of the parameters and, if the
// batch has them, p of the old ones. `finish(tile)` follows each tile.
template <class Visit, class Finish>
SEED_DIST_INLINE void each_element(const Piece& piece, Visit visit, Finish finish) {
  const Batch& batch = piece.batch;
  for (Tile tile(piece); tile.advance(); finish(tile)) {
    tile.load(batch.parameters, tile.logits);
    if (batch.compares()) tile.load(batch.old, tile.old_logits);
    if (batch.scores_actions()) tile.load(batch.actions);
    for (int i = 0; i < tile.size; ++i) {
      Softmax q, p;
      const int64_t n = tile.vectors;
      q.compute(piece.lanes, n, tile.logits + i * n, tile.weights, tile.ahead(batch.parameters, i));
      if (batch.compares())
        p.compute(piece.lanes, n, tile.old_logits + i * n, tile.old_weights,
                  tile.ahead(batch.old, i));
      visit(tile, i, q, batch.compares() ? p : q);
    }
  }
}

bool has_soft_targets(const Piece& piece) {
  return piece.segment.kind == Kind::kSoftTargets && piece.batch.wants(kKl);
}

// The cross-entropy against soft targets, or its gradient by the logits or by the targets.
SEED_DIST_FLAT void cross_entropy(const Piece& piece) {
  const Batch& batch = piece.batch;
  for (Tile tile(piece); tile.advance();) {
    const int64_t n = tile.vectors;
    tile.load(batch.parameters, tile.logits);
    tile.load(batch.old, tile.old_logits, 0);
    for (int i = 0; i < tile.size; ++i) {
      Floats *const logits = tile.logits + i * n, *const targets = tile.old_logits + i * n;
      Softmax q;
      q.compute(piece.lanes, n, logits, tile.weights, tile.ahead(batch.parameters, i));
      const Floats log_total = log(q.total);
      const auto forbidden = [&](int64_t j) { return logits[j] - q.top < kForbidden; };
      const auto surprisal = [&](int64_t j) {
        return keep(~forbidden(j), log_total - (logits[j] - q.top));
      };
      const Ahead ahead = tile.ahead(batch.old, i);
      const auto [value, mass] = sums(piece.lanes, n, [&](int64_t j, Floats& sum, Floats& mass) {
        ahead.fetch(j);
        sum += select(forbidden(j) & (targets[j] > 0), kInfinity, targets[j] * surprisal(j));
        mass += targets[j];
      });
      if (batch.task == Task::kEvaluate) {
        piece.add(kKl, tile.first + i, keep(~q.idle(), value));
        continue;
      }
      const Floats upstream =
          keep(~(q.idle() | (value == kInfinity)), piece.upstream(kKl, tile.first + i));
      const Floats scale = mass * q.inverse_total;
      for (int64_t j = 0; j < n; ++j) {  // The gradient takes the place of the logits.
        const bool by_targets = batch.task == Task::kOldGradient;
        logits[j] = upstream * (by_targets ? surprisal(j) : q.weights[j] * scale - targets[j]);
      }
    }
    if (batch.task != Task::kEvaluate) tile.store(batch.result, tile.logits);
  }
}

// The last of `count` weights that is positive and whose share starts at or below `uniform`.
template <class Weight>
int64_t invert_cdf(int64_t count, float uniform, double total, Weight weight_at) {
  double point = uniform * total;
  int64_t index = 0;
  for (int64_t j = 0; j < count && point >= 0; ++j) {
    const double weight = weight_at(j);
    if (weight > 0) index = j;
    point -= weight;
  }
  return index;
}

float sum(const float* values, int64_t count) {
  Floats by_lane = 0;
  float rest = 0;
  int64_t j = 0;
  for (; j + kLanes <= count; j += kLanes) by_lane += Floats::load(values + j);
  for (; j < count; ++j) rest += values[j];
  return sum_of_lanes(by_lane) + rest;
}

// One uniform picks a block of choices, and the other a choice in it.
int32_t sample_wide(const Segment& segment, const Softmax& softmax, const float* uniforms) {
  const float* weights = softmax.weights->lanes();
  const int64_t width = segment.block;
  const auto length = [&](int64_t block) {
    return std::min(width, segment.choices - block * width);
  };
  const auto mass = [&](int64_t block) { return sum(weights + block * width, length(block)); };
  const int64_t blocks = (segment.choices + width - 1) / width;
  const int64_t block = invert_cdf(blocks, uniforms[0], softmax.total.lanes()[0], mass);
  const auto weight = [&](int64_t j) { return weights[block * width + j]; };
  return block * width + invert_cdf(length(block), uniforms[1], mass(block), weight);
}

Ints sample_narrow(int choices, const Softmax& softmax, const Floats& uniform) {
  Floats point = uniform * softmax.total, index = 0;
  for (int j = 0; j < choices; ++j) {
    index = select((softmax.weights[j] > 0) & (point >= 0), bits_as<Floats>(Ints(j)), index);
    point -= softmax.weights[j];
  }
  return bits_as<Ints>(index);
}

// The first largest logit. NaN counts as -inf.
Ints mode(const Lanes& lanes, int64_t vectors, const Floats* logits) {
  Floats largest = -kInfinity, index = 0;
  for (int64_t j = 0; j < vectors; ++j) {
    index = select(logits[j] > largest, bits_as<Floats>(lanes.positions(j)), index);
    largest = at_least(largest, logits[j]);
  }
  const Ints by_lane = bits_as<Ints>(index);
  if (!lanes.wide) return by_lane;
  const float top = row_max(lanes, largest).lanes()[0];
  int32_t first = INT32_MAX;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (largest.lanes()[lane] == top) first = std::min(first, by_lane.lanes()[lane]);
  }
  return first;
}

}  // namespace

SEED_DIST_FLAT void evaluate(const Piece& piece) {
  const Batch& batch = piece.batch;
  const Lanes& lanes = piece.lanes;
  if (has_soft_targets(piece)) return cross_entropy(piece);
  Floats shares[kQuantities][kTileElements];  // By element, a tile's are written at once.
  const auto write_shares = [&](const Tile& tile) {
    for (Quantity quantity : {kLogProb, kEntropy, kLogRatio, kKl}) {
      if (!batch.by_element() || !batch.wants(quantity)) continue;
      piece.add_columns(quantity, tile.first, tile.size, shares[quantity]);
    }
  };
  const auto visit = [&](const Tile& tile, int i, const Softmax& q, const Softmax& p) {
    const auto add = [&](Quantity quantity, const Floats& value) {
      if (!batch.by_element()) return piece.add(quantity, tile.first + i, value);
      shares[quantity][i] = value;
    };
    const Floats log_total = log(q.total);
    add(kEntropy, keep(~q.idle(), log_total - q.mean));
    const Mask invalid = batch.scores_actions() ? tile.index[i] < 0 : Mask{};
    const Floats logit = batch.scores_actions() ? tile.chosen(q, i) : 0;
    const Floats log_q = q.log_prob(logit, invalid, log_total);
    add(kLogProb, log_q);
    if (!batch.compares()) return;

    const Floats log_total_change = log(q.total / p.total);
    const Change change(p, q, log_total_change);
    const Floats scale_p = p.inverse_total, scale_q = q.inverse_total;
    const auto [divergence, mean] =
        sums(lanes, tile.vectors, [&](int64_t j, Floats& kl, Floats& mean) {
          const Floats d = change(p.logits[j], q.logits[j]), probability = p.weights[j] * scale_p;
          kl += exp_remainder(d, probability, q.weights[j] * scale_q);
          mean += probability * d;
        });
    const Mask idle = either_idle(p, q);
    if (batch.wants(kKl)) {
      add(kKl, keep(~idle, select(infinite_kl(lanes, tile.vectors, p, q), kInfinity, divergence)));
    }
    if (!batch.wants(kLogRatio)) return;

    // The divergence and the mean cancel but for the rounding of the normalisers, which the change
    // of the chosen logit has too. Far apart, they are too large to show it.
    const Floats old_logit = tile.chosen(p, i);
    const Floats exact = change(old_logit, logit) - keep(divergence < 0.25f, divergence + mean);
    const Mask never_p = p.forbids(old_logit, invalid), never_q = q.forbids(logit, invalid);
    const Floats infinity = select(never_q, -kInfinity, kInfinity) * p.total * q.total;
    add(kLogRatio, keep(~(idle | (never_p & never_q)), select(never_p | never_q, infinity, exact)));
  };
  each_element(piece, visit, write_shares);
}

SEED_DIST_FLAT void differentiate(const Piece& piece) {
  const Batch& batch = piece.batch;
  const Lanes& lanes = piece.lanes;
  if (batch.task == Task::kActionsGradient || batch.task == Task::kSampleGradient) {
    const Segment& s = piece.segment;
    const bool by_actions = batch.task == Task::kActionsGradient;
    for (int lane = 0; lane < lanes.rows; ++lane) {
      std::fill_n(
          batch.result.row(lanes.row(lane)) + (by_actions ? s.action_column : s.parameter_column),
          s.size * (by_actions ? 1 : s.logits_per_element()), 0.0f);
    }
    return;
  }
  if (has_soft_targets(piece)) return cross_entropy(piece);
  Floats upstream[kQuantities], of_tile[kQuantities][kTileElements];
  for (int k = 0; k < kQuantities; ++k) upstream[k] = piece.upstream(k, 0);
  const auto upstream_by_element = [&](const Tile& tile, int i) {
    for (int k = 0; k < kQuantities; ++k) {
      if (!batch.wants(Quantity(k))) continue;
      const int64_t column = piece.segment.action_column + tile.first;
      if (i == 0) lanes.load(batch.quantities[k], column, tile.size, of_tile[k]);
      upstream[k] = lanes.wide ? of_tile[k][0].lanes()[0] : of_tile[k][i];
    }
  };

  // Each element's gradient takes the place of its logits.
  const auto visit = [&](Tile& tile, int i, const Softmax& q, const Softmax& p) {
    if (batch.by_element()) upstream_by_element(tile, i);
    const int64_t n = tile.vectors;
    Floats* const gradient = tile.logits + i * n;
    const Mask idle = either_idle(p, q);
    const Ints index = batch.scores_actions() ? tile.index[i] : 0;
    Floats of_log_prob = 0, of_ratio = 0, of_kl = 0;
    if (batch.scores_actions()) {
      // The chosen logit can be forbidden only beside an extreme one.
      const auto forbids = [&](const Softmax& s) {
        return s.forbids(s.extreme ? tile.chosen(s, i) : s.top, index < 0);
      };
      const Mask never = forbids(q);
      of_log_prob = keep(~(never | q.idle()), upstream[kLogProb]);
      if (batch.wants(kLogRatio)) {
        const Mask own_idle = (batch.task == Task::kOldGradient ? p : q).idle();
        of_ratio = keep(~(idle | own_idle | never | forbids(p)), upstream[kLogRatio]);
      }
    }
    if (batch.wants(kKl)) of_kl = keep(~(idle | infinite_kl(lanes, n, p, q)), upstream[kKl]);

    if (batch.task == Task::kOldGradient) {
      const Change change(p, q, 0);
      const Floats mean = p.inverse_total * sums(lanes, n, [&](int64_t j, Floats& sum, Floats&) {
                            sum += p.weights[j] * change(p.logits[j], q.logits[j]);
                          })[0];
      for (int64_t j = 0; j < n; ++j) {
        const Floats probability = p.weights[j] * p.inverse_total;
        const Floats by_kl =
            batch.wants(kKl) ? probability * (mean - change(p.logits[j], q.logits[j])) : 0;
        gradient[j] =
            of_kl * by_kl + of_ratio * probability - keep(lanes.positions(j) == index, of_ratio);
      }
      return;
    }
    const Floats of_score = of_log_prob + of_ratio,
                 of_entropy = keep(~q.idle(), upstream[kEntropy]);
    const Floats top = q.top, mean = q.mean, scale_q = q.inverse_total;
    // Only KL reads the old probabilities, whose NaN must stay out of the other gradients.
    const Softmax& old = batch.wants(kKl) ? p : q;
    const Floats scale_p = old.inverse_total;
    const Ahead ahead = tile.ahead(batch.result, i);
    for (int64_t j = 0; j < n; ++j) {
      ahead.fetch(j);
      const Floats probability = q.weights[j] * scale_q;
      gradient[j] = keep(lanes.positions(j) == index, of_score) - of_score * probability +
                    of_entropy * (probability * (mean - (q.logits[j] - top))) +
                    of_kl * (probability - old.weights[j] * scale_p);
    }
  };
  each_element(piece, visit, [&](const Tile& tile) { tile.store(batch.result, tile.logits); });
}

void sample(const Piece& piece) {
  const Batch& batch = piece.batch;
  const Segment& segment = piece.segment;
  const int64_t each = segment.noise_per_element();
  const float negligible = kUniformStep / segment.choices;  // Only rounding would draw these.
  for (Tile tile(piece); tile.advance(); tile.store(batch.actions)) {
    const int64_t n = tile.vectors;
    tile.load(batch.parameters, tile.logits);
    if (batch.task == Task::kMode) {
      for (int i = 0; i < tile.size; ++i) tile.index[i] = mode(piece.lanes, n, tile.logits + i * n);
      continue;
    }
    static_assert(kTileElements <= kMostNoise);
    Floats uniforms[kTileElements];
    load_noise(batch, piece.lanes, segment.noise_column + tile.first * each, tile.size * each,
               uniforms);
    for (int i = 0; i < tile.size; ++i) {
      Softmax softmax;
      softmax.compute(piece.lanes, n, tile.logits + i * n, tile.weights,
                      tile.ahead(batch.parameters, i));
      for (int64_t j = 0; j < n; ++j) {
        tile.weights[j] = keep(tile.weights[j] > negligible, tile.weights[j]);
      }
      const Ints index = piece.lanes.wide ? sample_wide(segment, softmax, uniforms->lanes())
                                          : sample_narrow(n, softmax, uniforms[i]);
      tile.index[i] = index & bits_as<Ints>(softmax.top > -kHuge);
    }
  }
}

}  // namespace seed_dist::categorical
