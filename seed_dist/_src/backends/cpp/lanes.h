// How rows and columns map to the lanes of vectors.
#pragma once

#include <algorithm>
#include <memory>

#include "batch.h"
#include "simd.h"

namespace seed_dist {

// Memory to fetch into the cache bit by bit, one line for each vector that a loop computes. Waiting
// for it all at once would take a third of a kernel's time. It may lie outside any array.
struct Ahead {
  uintptr_t address;

  SEED_DIST_INLINE void fetch(int64_t vector) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address + vector * sizeof(Floats)));
  }
};

// Either a column of up to 16 rows in each vector, or, if `wide`, 16 columns of one row.
//
// The choice follows the segment alone. So a row's result does not depend on the rest of the batch.
// With fewer than 16 rows the spare lanes repeat the last one, and so write what it writes.
struct Lanes {
  int64_t first_row;
  int rows;
  bool wide;

  int64_t row(int lane) const { return first_row + std::min(lane, rows - 1); }

  // How many vectors hold this many columns.
  int64_t vectors(int64_t columns) const {
    return wide ? (columns + kLanes - 1) / kLanes : columns;
  }

  // The column that each lane of this vector holds, counted from the first one loaded.
  SEED_DIST_INLINE Ints positions(int64_t vector) const {
    return wide ? lane_numbers() + int32_t(vector * kLanes) : Ints(int32_t(vector));
  }

  // What the next rows will need in place of the columns from `column` on.
  Ahead ahead(const void* data, int64_t width, int64_t column) const {
    const int64_t offset = (first_row + rows) * width + (wide ? column : column * kLanes);
    return {reinterpret_cast<uintptr_t>(data) + offset * sizeof(float)};
  }
  Ahead ahead(const Matrix& matrix, int64_t column) const {
    return ahead(matrix.data, matrix.width, column);
  }

  // Fills `vectors(count)` vectors from the columns at `column`. Lanes past those get `padding`.
  void load(const Matrix& from, int64_t column, int64_t count, Floats* to, float padding = 0) const;
  void load(const Actions& from, int64_t column, int64_t count, Floats* to) const;
  void store(const Matrix& to, int64_t column, int64_t count, const Floats* from) const;

  // The same for `[columns]` values that all rows share.
  void load_shared(const float* from, int64_t count, Floats* to) const;

  // Each lane's entry in one column, or 0 if there are no such values.
  Floats of_rows(const Matrix& values, int64_t column) const;

  // Adds `count` columns of terms to `totals[0]`, `totals[1]`, ... for each row.
  void add_columns(const Floats* terms, int64_t count, double* totals) const;

  // Adds each row's one value.
  SEED_DIST_INLINE void add(const Floats& value, double* totals) const {
    for (int lane = 0; lane < (wide ? 1 : kLanes); ++lane) totals[lane] += value.lanes()[lane];
  }
};

// Where the running sums of each quantity are, from the first row of some `Lanes` on.
struct Totals {
  double* of[kQuantities];
};

// Vectors for rows too long for the stack. Each thread of a job has its own.
class Scratch {
 public:
  Floats* vectors(int64_t count) {
    if (count > capacity_) {
      data_.reset(new Floats[count]);
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  std::unique_ptr<Floats[]> data_;
  int64_t capacity_ = 0;
};

// Some rows of one segment: what each kernel is called with.
struct Piece {
  const Batch& batch;
  const Segment& segment;
  Lanes lanes;
  Totals totals;
  Scratch& scratch;

  // Reports one element's share of a quantity, if that is wanted.
  SEED_DIST_INLINE void add(Quantity quantity, int64_t element, const Floats& share) const {
    if (!batch.wants(quantity)) return;
    if (!batch.by_element()) return lanes.add(share, totals.of[quantity]);
    lanes.store(batch.quantities[quantity], segment.action_column + element, 1, &share);
  }

  // The same for `count` elements from `first` on, as `Lanes::load` lays them out.
  void add_columns(Quantity quantity, int64_t first, int64_t count, const Floats* shares) const {
    if (!batch.by_element()) return lanes.add_columns(shares, count, totals.of[quantity]);
    lanes.store(batch.quantities[quantity], segment.action_column + first, count, shares);
  }

  // The gradient that reaches an element's share of a quantity; 0 if there is none. It is the same
  // for all of the segment's, unless the batch is `by_element`.
  Floats upstream(int quantity, int64_t element) const {
    const int64_t head = batch.wanted & kApart ? segment.head : 0;
    const int64_t column = batch.by_element() ? segment.action_column + element : head;
    return lanes.of_rows(batch.quantities[quantity], column);
  }
};

}  // namespace seed_dist
