#include "job.h"

#include <cmath>

#include "families.h"
#include "threads.h"

namespace seed_dist {
namespace {

// A thread takes rows with at least this many parameters at a time, and is woken for twice that.
constexpr int64_t kShare = 16384;
// Of a large batch. Fewer would leave a thread idle at the end, and more would break up the
// prefetching.
constexpr int64_t kSharesPerThread = 12;

using Kernel = void(const Piece&);

// Up to 16 rows, through every segment.
class Block {
 public:
  Block(const Batch& batch, int64_t first_row, int rows, Scratch& scratch)
      : batch_(batch), first_row_(first_row), rows_(rows), scratch_(scratch) {}

  void run() {
    const Task task = batch_.task;
    if (task == Task::kSample || task == Task::kMode) {
      each_piece(batch_.plan, categorical::sample, normal::sample, constant::sample);
      if (batch_.wants(kLogProb)) evaluate();
    } else if (task == Task::kEvaluate) {
      evaluate();
    } else if (batch_.pairs()) {
      const Matrix& result = batch_.result;
      if (task == Task::kPairs) std::fill_n(result.row(first_row_), rows_ * result.width, 0.0f);
      each_piece(batch_.plan, nullptr, normal::pairs, constant::pairs);
    } else {
      each_piece(batch_.plan, categorical::differentiate, normal::differentiate,
                 constant::differentiate);
      if (batch_.active) clear_gradients();
    }
  }

 private:
  bool counts(int64_t row, int64_t head) const {
    return batch_.active[row * batch_.plan.heads() + head];
  }

  void each_piece(const Plan& plan, Kernel* discrete, Kernel* normal, Kernel* constant) {
    for (const Segment& segment : plan) {
      const bool wide = segment.wide();
      Kernel* const continuous = segment.kind == Kind::kConstant ? constant : normal;
      for (int i = 0; i < (wide ? rows_ : 1); ++i) {
        const Totals totals{{totals_[0] + i, totals_[1] + i, totals_[2] + i, totals_[3] + i}};
        const Lanes lanes{first_row_ + i, wide ? 1 : rows_, wide};
        (segment.discrete() ? discrete : continuous)({batch_, segment, lanes, totals, scratch_});
      }
    }
  }

  void evaluate() {
    if (batch_.by_element()) return evaluate_by_element();
    if (batch_.plan.heads() == 1) {  // There is nothing to add up.
      evaluate_head(0, batch_.plan);
      for (int k = 0; k < kQuantities; ++k) store(k, 0, totals_[k]);
      return;
    }
    double sums[kQuantities][kLanes] = {};
    bool broken[kLanes] = {};  // Whether some head's own log-ratio is NaN.
    batch_.plan.each_head([&](int64_t index, const Plan& head) {
      evaluate_head(index, head);
      for (int i = 0; i < kLanes; ++i) broken[i] |= std::isnan(totals_[kLogRatio][i]);
      for (int k = 0; k < kQuantities; ++k) {
        for (int i = 0; i < kLanes; ++i) sums[k][i] += totals_[k][i];
        if (batch_.wanted & kApart) store(k, index, totals_[k]);
      }
    });
    if (batch_.wanted & kApart) return;
    for (int i = 0; i < kLanes; ++i) {  // Each policy forbids the action of a different head.
      if (std::isnan(sums[kLogRatio][i]) && !broken[i]) sums[kLogRatio][i] = 0;
    }
    for (int k = 0; k < kQuantities; ++k) store(k, 0, sums[k]);
  }

  // The kernels write each share in its place. Then it gets the rules that a head's total gets.
  void evaluate_by_element() {
    each_piece(batch_.plan, categorical::evaluate, normal::evaluate, constant::evaluate);
    if (batch_.wants(kLogRatio)) settle_log_ratios();
    for (int64_t row = first_row_; row < first_row_ + rows_ && batch_.active; ++row) {
      for (const Segment& segment : batch_.plan) {
        if (counts(row, segment.head)) continue;
        for (const Matrix& shares : batch_.quantities) {
          if (shares.data) std::fill_n(shares.row(row) + segment.action_column, segment.size, 0.0f);
        }
      }
    }
  }

  void settle_log_ratios() const {
    const Matrix& ratios = batch_.quantities[kLogRatio];
    int nans = 0;
    for (int64_t i = 0; i < rows_ * ratios.width; ++i)
      nans += std::isnan(ratios.row(first_row_)[i]);
    for (int64_t row = first_row_; row < first_row_ + rows_ && nans; ++row) {
      for (const Segment& segment : batch_.plan) {
        for (int64_t i = 0; i < segment.size; ++i) {
          const Segment one = segment.element(i);
          float& ratio = ratios.row(row)[one.action_column];
          if (std::isnan(ratio) && ratio_is_zero(row, {{}, &one, &one + 1, nullptr})) ratio = 0;
        }
      }
    }
  }

  // Leaves the head's share of each quantity in `totals_`.
  void evaluate_head(int64_t index, const Plan& head) {
    std::memset(totals_, 0, sizeof totals_);
    each_piece(head, categorical::evaluate, normal::evaluate, constant::evaluate);
    int nans = 0;
    for (double ratio : totals_[kLogRatio]) nans += std::isnan(ratio);
    if (nans && batch_.wants(kLogRatio) && batch_.wanted & kWhole) {
      for (int i = 0; i < rows_; ++i) {
        double& ratio = totals_[kLogRatio][i];
        if (std::isnan(ratio) && ratio_is_zero(first_row_ + i, head)) ratio = 0;
      }
    }
    for (int i = 0; i < rows_ && batch_.active; ++i) {
      for (auto& total : totals_) total[i] = counts(first_row_ + i, index) ? total[i] : 0;
    }
  }

  void store(int quantity, int64_t column, const double* values) const {
    const Matrix& to = batch_.quantities[quantity];
    if (!to.data) return;
    if (to.width == 1) return void(std::copy_n(values, rows_, to.row(first_row_)));
    for (int i = 0; i < rows_; ++i) to.row(first_row_ + i)[column] = values[i];
  }

  // Of the heads that do not count.
  void clear_gradients() const {
    for (int64_t row = first_row_; row < first_row_ + rows_; ++row) {
      const auto clear = [to = batch_.result.row(row)](int64_t first, int64_t count) {
        std::fill_n(to + first, count, 0.0f);
      };
      for (const Segment& segment : batch_.plan) {
        if (counts(row, segment.head)) continue;
        if (batch_.task == Task::kActionsGradient) {
          clear(segment.action_column, segment.size);
        } else {
          segment.each_parameter_run(clear);
        }
      }
    }
  }

  // Whether a log-ratio that summed to NaN is 0: the policies are equal, or each forbids a
  // different element, so that both forbid the action.
  bool ratio_is_zero(int64_t row, const Plan& head) const {
    const auto has_nan = [](const auto* data, int64_t count) {
      return std::any_of(data, data + count, [](auto x) { return std::isnan(x); });
    };
    const float *q = batch_.parameters.row(row), *p = batch_.old.row(row);
    bool equal = true, given_nan = false, discrete = false;
    for (const Segment& segment : head) {
      segment.each_parameter_run([&](int64_t first, int64_t count) {
        equal &= std::equal(q + first, q + first + count, p + first);
        given_nan |= has_nan(q + first, count) || has_nan(p + first, count);
      });
      batch_.actions.visit([&](const auto* data) {
        given_nan |=
            has_nan(data + row * batch_.actions.width + segment.action_column, segment.size);
      });
      discrete |= segment.discrete();
    }
    return equal || (discrete && !given_nan);
  }

  const Batch& batch_;
  const int64_t first_row_;
  const int rows_;
  Scratch& scratch_;
  double totals_[kQuantities][kLanes];
};

void mask(const Batch& batch, int64_t first_row, int64_t end_row) {
  const float forbidden = batch.task == Task::kMask ? -kInfinity : 0;
  const int64_t width = batch.parameters.width;
  const float* __restrict from =
      (batch.task == Task::kMask ? batch.parameters : batch.upstream).data;
  const uint8_t* __restrict allowed = batch.allowed;
  float* __restrict to = batch.result.data;
  for (int64_t i = first_row * width; i < end_row * width; ++i) {
    const float value = from[i];
    to[i] = allowed[i] ? value : forbidden;
  }
}

// A quantity that the loss leaves out has an upstream gradient of zeros. It must cost no time and
// bring in no NaN. Gives whether any quantity is left that depends on the input in question.
bool drop_unused(Batch& batch) {
  for (int k = 0; k < kQuantities; ++k) {
    const Matrix& upstream = batch.quantities[k];
    if (upstream.data &&
        std::all_of(upstream.data, upstream.row(batch.rows), [](float x) { return x == 0; })) {
      batch.wanted &= ~(1 << k);
    }
  }
  if (batch.task == Task::kOldGradient) return batch.compares();
  return batch.task == Task::kParametersGradient || batch.scores_actions();
}

}  // namespace

void run(Task task, int wanted, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
         const ThreadPool& pool) {
  Batch batch = check(task, wanted, inputs, outputs);
  if (task >= Task::kParametersGradient && task <= Task::kActionsGradient && !drop_unused(batch)) {
    std::fill(batch.result.data, batch.result.row(batch.rows), 0.0f);
    return;
  }
  const int64_t width = std::max<int64_t>(batch.parameters.width, 1);
  // Narrow segments fill their lanes only with whole blocks of rows.
  const bool wide = std::all_of(batch.plan.begin(), batch.plan.end(),
                                [](const Segment& segment) { return segment.wide(); });
  const int64_t unit = wide ? 1 : kLanes;
  const int64_t each =
      std::max(kShare, batch.rows * width / (kSharesPerThread * std::max<int64_t>(pool.size, 1)));
  const int64_t rows = unit * std::max<int64_t>(1, each / (unit * width));
  const int64_t helpers = batch.rows * width / (2 * kShare);
  share((batch.rows + rows - 1) / rows, helpers, pool, [&](int64_t i) {
    const int64_t first = i * rows, end = std::min(first + rows, batch.rows);
    if (task == Task::kMask || task == Task::kMaskGradient) return mask(batch, first, end);
    if (batch.keeps_best()) return categorical::keep_best(batch, first, end);
    Scratch scratch;
    for (int64_t row = first; row < end; row += kLanes) {
      Block(batch, row, std::min<int64_t>(kLanes, end - row), scratch).run();
    }
  });
}

}  // namespace seed_dist
