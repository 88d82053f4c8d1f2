// E[log(2 cosh x)] under a normal, and its gradient. numerics/log_cosh.py has the derivation, the
// mixture, and the fits that these coefficients come from.
#pragma once

#include <cfloat>

#include "special.h"

namespace seed_dist::log_cosh {

struct Component {
  float weight, width;
};
constexpr Component kLogisticMixture[] = {{0.146216558f, 0.509170974f},
                                          {0.500476727f, 0.756886893f},
                                          {0.316109320f, 1.120508458f},
                                          {0.037197395f, 1.647398203f}};

// The eighth roots of exp(-u^2), of erfc(u), and of the integral of erfc from u on.
constexpr float kBell[] = {1,
                           4.35172537e-08f,
                           -0.125002838f,
                           2.35104289e-05f,
                           0.00773631639f,
                           0.000122718346f,
                           -0.000431993567f,
                           4.91716809e-05f};
constexpr float kErfc[] = {1,
                           -0.141049057f,
                           -0.0696083371f,
                           -0.00218840136f,
                           0.00679874537f,
                           -4.45822314e-05f,
                           -0.000376226595f,
                           4.81004747e-05f};
constexpr float kErfcIntegral[] = {1,
                                   -0.221557163f,
                                   -0.0468001358f,
                                   0.00351458455f,
                                   0.00419145414f,
                                   4.75312411e-05f,
                                   -0.00031026873f,
                                   4.05215227e-05f};

SEED_DIST_INLINE Floats decay(const Floats& u, const float (&root)[8]) {
  Floats x = keep(~(u > 4), polynomial(u, root));
  x = x * x;
  x = x * x;
  return x * x;
}

// Both functions are of f = E[log(2 cosh(rate x))], for x ~ N(loc, std^2) and rate > 0.
// Dividing the mixture's widths by the rate spares scaling the moments.

SEED_DIST_INLINE Floats spread(const Floats& std, float width) {
  return sqrt(2 * std * std + 2 * width * width);
}

// Finite, so that an infinite loc over an infinite spread is 0.
SEED_DIST_INLINE Floats distance(const Floats& loc) { return at_most(abs(loc), FLT_MAX); }

// Adds `scale` times f - rate |loc| to each of `count` sums.
inline void add_excess(const Floats* loc, const Floats* std, int count, float rate, float scale,
                       Floats* sums) {
  for (const Component component : kLogisticMixture) {
    const float weight = scale * rate * component.weight * kInverseSqrtPi;
    for (int j = 0; j < count; ++j) {
      const Floats t = spread(std[j], component.width / rate);
      sums[j] += weight * t * decay(distance(loc[j]) / t, kErfcIntegral);
    }
  }
}

// Adds `scale` times `upstream[j]` times the derivatives of f to `by_loc[j]` and `by_std[j]`.
template <class Upstream>
void add_gradient(const Floats* loc, const Floats* std, int count, float rate, float scale,
                  const Upstream& upstream, Floats* by_loc, Floats* by_std) {
  for (const Component component : kLogisticMixture) {
    for (int j = 0; j < count; ++j) {
      const Floats weight = scale * rate * component.weight * upstream[j];
      const Floats inverse = 1 / spread(std[j], component.width / rate),
                   u = distance(loc[j]) * inverse;
      by_loc[j] += times_sign(weight, loc[j]) * (1 - decay(u, kErfc));
      by_std[j] += (2 * kInverseSqrtPi * weight) * (std[j] * inverse) * decay(u, kBell);
    }
  }
}

}  // namespace seed_dist::log_cosh
