// The kernels of each family.
#pragma once

#include "lanes.h"

namespace seed_dist {

// evaluate adds the wanted quantities to the piece's totals.
// differentiate writes the gradient that the task names, in the segment's columns.
// sample writes actions, which for Task::kMode are the greedy ones.

namespace categorical {
void evaluate(const Piece& piece);
void differentiate(const Piece& piece);
void sample(const Piece& piece);
void keep_best(const Batch& batch, int64_t first_row, int64_t end_row);  // Or its gradient.
}  // namespace categorical

namespace normal {
void evaluate(const Piece& piece);
void differentiate(const Piece& piece);
void sample(const Piece& piece);
void pairs(const Piece& piece);  // Adds to a mixture's KLs, or writes their gradient.
}  // namespace normal

namespace constant {
void evaluate(const Piece& piece);
void differentiate(const Piece& piece);
void sample(const Piece& piece);
void pairs(const Piece& piece);
}  // namespace constant

}  // namespace seed_dist
