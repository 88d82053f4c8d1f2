// A distribution as a table of segments, which families/native/plans.py writes.
#pragma once

#include <cstdint>

namespace seed_dist {

// For `kSoftTargets` the old parameters are target probabilities, and KL is the cross-entropy.
enum class Kind : int64_t {
  kCategorical,
  kBits,
  kSoftTargets,
  kNormal,
  kClipped,
  kTanh,
  kOneBound,
  kConstant
};
enum class StdKind : int64_t { kGiven, kSoftplus, kSafeExp };

// Up to this many choices, a sample takes one uniform. Above, one picks a block and one a choice.
constexpr int kFewChoices = 32;

// A continuous segment's floats start with these, and go on with one row for each `Bound`.
// `kSign` is 1 above a lower bound, and -1 below an upper one.
enum Scalar { kShift, kMinStd, kMaxStd, kSign, kScalars };
enum Bound {
  kLow,
  kHigh,
  kMiddle,  // Also the one bound, or the constant.
  kHalf,
  kInverseHalf,
  kLogHalf,
  kLowTail,  // Actions from these two on are scored by the mass of the normal's tail.
  kHighTail,
  kTailEdge,  // Where that tail starts, times its side.
  kLogTailWidth,
  kBounds,
};

// `size` neighbouring elements of one kind. Columns are those of its first element.
struct Segment {
  Kind kind;
  int64_t head;  // These count up from 0.
  int64_t size;
  int64_t parameter_column;
  int64_t action_column;
  int64_t noise_column;

  // Discrete: each element is `start` plus one of `choices`, sampled in blocks of `block`.
  int64_t choices;
  int64_t start;
  int64_t block;

  // Continuous: each row of bounds in the plan's floats is `bounds_width` long, which is 1 or
  // `size`.
  int64_t scale_column;
  StdKind std_kind;
  int64_t floats_offset;
  int64_t bounds_width;

  bool discrete() const { return kind <= Kind::kSoftTargets; }
  int64_t logits_per_element() const { return kind == Kind::kBits ? 1 : choices; }
  int64_t noise_per_element() const { return discrete() && choices > kFewChoices ? 2 : 1; }

  // Whether a vector holds neighbouring columns of one row, and not one column of several rows.
  bool wide() const { return discrete() ? choices > kFewChoices : size >= 64; }

  // Enough of its element i to find that one's parameters and action.
  Segment element(int64_t i) const {
    Segment one = *this;
    one.size = 1;
    one.parameter_column += i * (discrete() ? logits_per_element() : 1);
    one.scale_column += i;
    one.action_column += i;
    return one;
  }

  // Calls `function(first, count)` for each run of the columns of its parameters.
  template <class Function>
  void each_parameter_run(Function function) const {
    function(parameter_column, discrete() ? size * logits_per_element() : size);
    if (!discrete()) function(scale_column, size);
  }
};

// The plan's integers are this, followed by the segments.
struct Sizes {
  int64_t parameters, actions, noise;
};

struct Plan {
  Sizes sizes;
  const Segment *first, *last;
  const float* floats;

  const Segment* begin() const { return first; }
  const Segment* end() const { return last; }
  int64_t heads() const { return last[-1].head + 1; }

  // Calls `function(index, plan)` for each head, with a plan of its segments alone.
  template <class Function>
  void each_head(Function function) const {
    for (const Segment *from = first, *to = first; from != last; from = to) {
      while (to != last && to->head == from->head) ++to;
      function(from->head, Plan{sizes, from, to, floats});
    }
  }
};

}  // namespace seed_dist
