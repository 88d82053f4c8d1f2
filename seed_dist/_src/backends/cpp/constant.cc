// Elements whose bounds are equal, as in families/continuous/deterministic.py.
//
// Every quantity and gradient is 0. The parameters are ignored, but a NaN among them shows.

#include <cmath>

#include "families.h"

namespace seed_dist::constant {
namespace {

// NaN if one of the segment's parameters in this row is, and else 0.
float nan_or_zero(const Segment& segment, const float* row) {
  bool found = false;
  segment.each_parameter_run([&](int64_t first, int64_t count) {
    for (int64_t j = first; j < first + count; ++j) found |= std::isnan(row[j]);
  });
  return found ? NAN : 0;
}

void clear_parameters(const Segment& segment, float* row) {
  segment.each_parameter_run(
      [row](int64_t first, int64_t count) { std::fill_n(row + first, count, 0.0f); });
}

}  // namespace

void evaluate(const Piece& piece) {
  const Batch& batch = piece.batch;
  for (int64_t i = 0; i < (batch.by_element() ? piece.segment.size : 1); ++i) {
    const Segment scored = batch.by_element() ? piece.segment.element(i) : piece.segment;
    Floats own = 0, old = 0;
    for (int lane = 0; lane < piece.lanes.rows; ++lane) {
      const int64_t row = piece.lanes.row(lane);
      own.lanes()[lane] = nan_or_zero(scored, batch.parameters.row(row));
      if (batch.compares()) old.lanes()[lane] = nan_or_zero(scored, batch.old.row(row));
    }
    for (Quantity quantity : {kLogProb, kEntropy}) piece.add(quantity, i, own);
    for (Quantity quantity : {kLogRatio, kKl}) piece.add(quantity, i, own + old);
  }
}

void sample(const Piece& piece) {
  const Batch& batch = piece.batch;
  const Segment& s = piece.segment;
  const float* values = batch.plan.floats + s.floats_offset + kScalars + kMiddle * s.bounds_width;
  const Matrix actions{static_cast<float*>(batch.actions.data), batch.actions.width};
  for (int lane = 0; lane < piece.lanes.rows; ++lane) {
    const float* locs = batch.parameters.row(piece.lanes.row(lane)) + s.parameter_column;
    float* to = actions.row(piece.lanes.row(lane)) + s.action_column;
    for (int64_t j = 0; j < s.size; ++j) {
      to[j] = std::isnan(locs[j]) ? NAN : values[s.bounds_width > 1 ? j : 0];
    }
  }
}

void pairs(const Piece& piece) {
  const Batch& batch = piece.batch;
  const int64_t count = batch.components, width = batch.plan.sizes.parameters;
  for (int lane = 0; lane < piece.lanes.rows; ++lane) {
    const float* parameters = batch.parameters.row(piece.lanes.row(lane));
    float* result = batch.result.row(piece.lanes.row(lane));
    for (int64_t i = 0; i < count; ++i) {
      if (batch.task == Task::kPairsGradient) {
        clear_parameters(piece.segment, result + i * width);
      } else if (std::isnan(nan_or_zero(piece.segment, parameters + i * width))) {
        for (int64_t j = 0; j < count; ++j) result[i * count + j] = result[j * count + i] = NAN;
      }
    }
  }
}

void differentiate(const Piece& piece) {
  const Segment& s = piece.segment;
  for (int lane = 0; lane < piece.lanes.rows; ++lane) {
    float* row = piece.batch.result.row(piece.lanes.row(lane));
    if (piece.batch.task == Task::kActionsGradient) {
      std::fill_n(row + s.action_column, s.size, 0.0f);
    } else {
      clear_parameters(s, row);
    }
  }
}

}  // namespace seed_dist::constant
