#include "lanes.h"

namespace seed_dist {
namespace {

using registers::kWidth;

// Calls `visit(part, rows, j)` for the quads of columns at each j, where `rows` points into the
// rows of one part of a vector. The last quad overlaps the one before, to stay within `count`.
template <class Visit>
SEED_DIST_INLINE void each_quad(const Lanes& lanes, const Matrix& matrix, int64_t column,
                                int64_t count, Visit visit) {
  for (int part = 0; part < kParts; ++part) {
    float* rows[kWidth];
    for (int i = 0; i < kWidth; ++i) rows[i] = matrix.row(lanes.row(part * kWidth + i)) + column;
    for (int64_t j = 0; j < count; j += 4) visit(part, rows, std::min(j, count - 4));
  }
}

// Not memcpy, which takes several times as long for a few kilobytes on some CPUs.
void copy(const float* from, int64_t count, float* to) {
  if (count < kLanes) return void(std::copy_n(from, count, to));
  for (int64_t j = 0; j < count; j += kLanes) {
    const int64_t at = std::min(j, count - kLanes);
    Floats::load(from + at).store(to + at);
  }
}

void load_row(const float* from, int64_t count, Floats* to, float padding) {
  if (count % kLanes) to[count / kLanes] = padding;
  copy(from, count, to->lanes());
}

template <class T>
void load_by_lane(const Lanes& lanes, const T* from, int64_t width, int64_t count, Floats* to) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const T* row = from + lanes.row(lane) * width;
    for (int64_t j = 0; j < count; ++j) to[j].lanes()[lane] = row[j];
  }
}

}  // namespace

void Lanes::load(const Matrix& from, int64_t column, int64_t count, Floats* to,
                 float padding) const {
  if (wide) return load_row(from.row(first_row) + column, count, to, padding);
  if (count < 4) return load_by_lane(*this, from.data + column, from.width, count, to);
  each_quad(*this, from, column, count, [to](int part, float* const* rows, int64_t j) {
    registers::Float x[4];
    for (int i = 0; i < 4; ++i) x[i] = registers::load_quads(rows + i, j);
    registers::transpose_quads(x);
    for (int i = 0; i < 4; ++i) to[j + i].part[part] = x[i];
  });
}

void Lanes::load(const Actions& from, int64_t column, int64_t count, Floats* to) const {
  if (from.type == Type::kFloat) {
    return load(Matrix{static_cast<float*>(from.data), from.width}, column, count, to);
  }
  from.visit([&](const auto* data) {
    if (!wide) return load_by_lane(*this, data + column, from.width, count, to);
    to[vectors(count) - 1] = 0;
    std::copy_n(data + first_row * from.width + column, count, to->lanes());
  });
}

void Lanes::store(const Matrix& to, int64_t column, int64_t count, const Floats* from) const {
  if (wide) {
    copy(from->lanes(), count, to.row(first_row) + column);
  } else if (count < 4) {
    for (int lane = 0; lane < rows; ++lane) {
      for (int j = 0; j < count; ++j) to.row(first_row + lane)[column + j] = from[j].lanes()[lane];
    }
  } else {
    each_quad(*this, to, column, count, [from](int part, float* const* rows, int64_t j) {
      registers::Float x[4];
      for (int i = 0; i < 4; ++i) x[i] = from[j + i].part[part];
      registers::transpose_quads(x);
      for (int i = 0; i < 4; ++i) registers::store_quads(rows + i, j, x[i]);
    });
  }
}

void Lanes::load_shared(const float* from, int64_t count, Floats* to) const {
  if (wide) return load_row(from, count, to, from[0]);
  std::copy_n(from, count, to);
}

Floats Lanes::of_rows(const Matrix& values, int64_t column) const {
  if (!values.data) return 0;
  if (rows == kLanes && values.width == 1) return Floats::load(values.row(first_row));
  Floats result;
  for (int lane = 0; lane < kLanes; ++lane) result.lanes()[lane] = values.row(row(lane))[column];
  return result;
}

void Lanes::add_columns(const Floats* terms, int64_t count, double* totals) const {
  const int64_t last = vectors(count) - 1;
  Floats sum = keep(positions(last) < int32_t(count), terms[last]);
  for (int64_t j = 0; j < last; ++j) sum += terms[j];
  add(wide ? sum_of_lanes(sum) : sum, totals);
}

}  // namespace seed_dist
