// KL between each two components of a mixture of normals, as families/composite/mixture.py needs
// it.
//
// It goes into exp(-KL), so it needs none of the relative accuracy that normal.cc takes pains for.

#include "families.h"
#include "normal_tile.h"

namespace seed_dist::normal {
namespace {

struct Component {
  Moments at;
  Columns log_std, by_loc, by_std;
};

// Where component i's columns start.
Matrix part_of(const Matrix& all, const Batch& batch, int64_t i) {
  return {all.data + i * batch.plan.sizes.parameters, all.width};
}

void add_kl(const Piece& piece, const Tile& tile, const Component& p, const Component& q,
            int64_t column) {
  Columns terms;
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats z = (p.at.loc[j] - q.at.loc[j]) * q.at.inverse[j];
    const Floats v = (p.at.std[j] - q.at.std[j]) * q.at.inverse[j];
    terms[j] = 0.5f * (z * z + v * v) + log_remainder(v, p.log_std[j] - q.log_std[j]);
  }
  double totals[kLanes] = {};
  const Lanes& lanes = piece.lanes;
  lanes.add_columns(terms, tile.size, totals);
  for (int i = 0; i < lanes.rows; ++i) piece.batch.result.row(lanes.row(i))[column] += totals[i];
}

void add_gradient(const Tile& tile, const Floats& upstream, Component& p, Component& q) {
  for (int j = 0, n = tile.vectors; j < n; ++j) {
    const Floats z = (p.at.loc[j] - q.at.loc[j]) * q.at.inverse[j];
    const Floats v = (p.at.std[j] - q.at.std[j]) * q.at.inverse[j];
    const Floats scale = upstream * q.at.inverse[j], excess = v * (2 + v);
    p.by_loc[j] += scale * z;
    q.by_loc[j] -= scale * z;
    p.by_std[j] += upstream * excess * p.at.inverse[j];
    q.by_std[j] -= scale * (excess + z * z);
  }
}

}  // namespace

void pairs(const Piece& piece) {
  const Batch& batch = piece.batch;
  const int64_t count = batch.components;
  const bool gradient = batch.task == Task::kPairsGradient;
  auto* each = reinterpret_cast<Component*>(
      piece.scratch.vectors(count * sizeof(Component) / sizeof(Floats)));
  for (Tile tile(piece); tile.advance();) {
    for (int64_t i = 0; i < count; ++i) {
      tile.load(part_of(batch.parameters, batch, i), each[i].at, gradient);
      for (int j = 0, n = tile.vectors; j < n; ++j) {
        if (gradient) {
          each[i].by_loc[j] = each[i].by_std[j] = 0;
        } else {
          each[i].log_std[j] = log(each[i].at.std[j]);
        }
      }
    }
    for (int64_t column = 0; column < count * count; ++column) {
      Component &p = each[column / count], &q = each[column % count];
      if (&p == &q) continue;
      if (gradient) {
        add_gradient(tile, piece.lanes.of_rows(batch.upstream, column), p, q);
      } else {
        add_kl(piece, tile, p, q, column);
      }
    }
    for (int64_t i = 0; i < count && gradient; ++i) {
      const Matrix to = part_of(batch.result, batch, i);
      tile.store_gradient(to, each[i].at, each[i].by_loc, each[i].by_std);
    }
  }
}

}  // namespace seed_dist::normal
