// Elementary and special functions in float32. Each gives NaN for NaN.
//
// Polynomials are minimax fits for relative error, unless they name a source in the Python code.
#pragma once

#include "simd.h"

namespace seed_dist {

constexpr float kLog2 = 0.693147181f;
constexpr float kLogSqrt2Pi = 0.918938533f;
constexpr float kInverseSqrtPi = 0.564189584f;

// exp(x) = power * exp(rest), with |rest| <= log(2) / 2. The power is 0 below -88.
struct ReducedExp {
  Floats power, rest;

  SEED_DIST_INLINE explicit ReducedExp(const Floats& argument) {
    // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
    constexpr float kRound = 12582912.0f + 127;
    const Floats x = at_least(argument, -88.0f), rounded = x * 1.44269504f + kRound;
    power = bits_as<Floats>(bits_as<Words>(rounded) << 23);
    rest = x - (rounded - kRound) * kLog2;
  }

  SEED_DIST_INLINE Floats expm1_of_rest() const {
    return rest *
           polynomial(rest, {1, 0.5f, 0.166665435f, 0.0416662805f, 0.00836658198f, 0.00139464473f});
  }
};

// For x up to 88. Within 2e-7, and exactly 1 at 0.
SEED_DIST_INLINE Floats exp(const Floats& x) {
  const ReducedExp e(x);
  return e.power * polynomial(e.rest, {1, 0.999999702f, 0.499991506f, 0.166676372f, 0.0418979637f,
                                       0.0082903076f});
}

// One term more, for where the last digit counts.
SEED_DIST_INLINE Floats precise_exp(const Floats& x) {
  const ReducedExp e(x);
  return e.power * e.expm1_of_rest() + e.power;
}

// For x up to 88.
SEED_DIST_INLINE Floats expm1(const Floats& x) {
  const ReducedExp e(x);
  return e.power * e.expm1_of_rest() + (e.power - 1);
}

SEED_DIST_INLINE Floats tanh(const Floats& x) {
  const Floats drop = expm1(-2 * abs(x));
  return times_sign(abs(drop / (2 + drop)), x);
}

// log(x), where `less_one` is x - 1 with more digits than x itself has near 1.
SEED_DIST_INLINE Floats log(const Floats& x, const Floats& less_one) {
  constexpr uint32_t kSqrtHalf = 0x3f3504f3;
  const Words shifted = bits_as<Words>(x) - kSqrtHalf;
  const Ints exponent = bits_as<Ints>(shifted) >> 23;
  const Floats mantissa = bits_as<Floats>((shifted & 0x007fffffu) + kSqrtHalf);
  const Floats f = select(exponent == 0, less_one, mantissa - 1), s = f / (2 + f);
  const Floats result = to_floats(exponent) * kLog2 +
                        s * polynomial(s * s, {2, 0.666667759f, 0.399775267f, 0.298721522f});
  const Mask odd = ~((x > 0) & (x < kInfinity));
  if (__builtin_expect(any(odd), 0))
    return select(odd, select(x == 0, -kInfinity, sqrt(x)), result);
  return result;
}

SEED_DIST_INLINE Floats log(const Floats& x) { return log(x, x - 1); }

// log(1 + x) for x in [-0.5, 1].
SEED_DIST_INLINE Floats log1p_near_zero(const Floats& x) {
  const Floats s = x / (2 + x);
  return s * polynomial(s * s, {2, 0.666664124f, 0.400216997f, 0.279991418f, 0.280244589f});
}

// The inverse of the normal CDF, within 1e-6, for u at least 2^-24 from 0 and 1.
SEED_DIST_INLINE Floats ndtri(const Floats& u) {
  const Floats t = sqrt(2 - log(4 * u * (1 - u))) - 2.75f;
  return (2 * u - 1) *
         polynomial(t, {3.10808825f, 1.59986198f, -0.00696004089f, -0.0565967076f, 0.0546637811f,
                        -0.0209095627f, -0.00710242847f, 0.0112987394f, -0.00206636079f,
                        -0.00267998944f, 0.00105221302f, 0.000279797212f, -0.000144647245f});
}

SEED_DIST_INLINE Floats log_normal_pdf(const Floats& z) { return -0.5f * z * z - kLogSqrt2Pi; }

// Mills's ratio for u >= 0, with `special._mills_coefficients`.
SEED_DIST_INLINE Floats mills_ratio(const Floats& u) {
  const Floats inverse = 1 / (u + 4);
  return inverse *
         polynomial(1 - 8 * inverse, {1.89321906f, -1.5237703f, 0.970409551f, -0.467553366f,
                                      0.151391837f, -0.0188295208f, -0.00872264247f, 0.00391870494f,
                                      0.00033466055f, -0.000393845332f, -4.19438049e-06f});
}

// The log of the normal CDF.
inline Floats log_ndtr(const Floats& w) {
  const Floats ratio = mills_ratio(abs(w)), log_density = log_normal_pdf(w);
  return select(w < 0, log_density + log(ratio), log1p_near_zero(-exp(log_density) * ratio));
}

// Its derivative.
inline Floats log_ndtr_slope(const Floats& w) {
  const Floats ratio = mills_ratio(abs(w)), density = exp(log_normal_pdf(w));
  return select(w < 0, 1, density) / select(w < 0, ratio, 1 - density * ratio);
}

// log_ndtr(w + step) - log_ndtr(w) for a small step: the slope's integral, by Gauss-Legendre.
inline Floats log_ndtr_step(const Floats& w, const Floats& step) {
  const Floats ends =
      log_ndtr_slope(w + 0.112701665f * step) + log_ndtr_slope(w + 0.887298335f * step);
  return step * (5 / 18.0f * ends + 8 / 18.0f * log_ndtr_slope(w + 0.5f * step));
}

// p (exp(d) - 1 - d), given q = p exp(d). Never negative.
SEED_DIST_INLINE Floats exp_remainder(const Floats& d, const Floats& p, const Floats& q) {
  const Floats square = d * d;
  const Floats series = polynomial(d, {1 / 2.0f, 1 / 6.0f, 1 / 24.0f, 1 / 120.0f, 1 / 720.0f});
  return select(square < 0.0625f, p * square * series, q - p * (1 + d));
}

// v - log(1 + v), given that logarithm. Never negative.
SEED_DIST_INLINE Floats log_remainder(const Floats& v, const Floats& log1p_v) {
  const Floats series =
      polynomial(v, {1 / 2.0f, -1 / 3.0f, 1 / 4.0f, -1 / 5.0f, 1 / 6.0f, -1 / 7.0f});
  return select(abs(v) < 0.125f, v * v * series, v - log1p_v);
}

}  // namespace seed_dist
