#pragma once

#include "core/math/exp_log.h"

namespace detcheck::math {

// (tanh(x) / x - 1) / z, where z = x^2 and |x| is up to 0.625.
DETCHECK_INLINE float tanh_curve(float z) {
  return polynomial(z, -0.333332837F, 0.133314863F, -0.0537431687F, 0.0206496846F, -0.00571616506F);
}
DETCHECK_INLINE double tanh_curve(double z) {
  return polynomial(z, -0.33333333333332876, 0.13333333333264727, -0.0539682539324072, 0.021869487600446207,
                    -0.008863221301360349, 0.003591991438999839, -0.0014549698530303779,
                    0.0005863505884803568, -0.0002286296554833721, 7.721534218715398e-05,
                    -1.610577126130942e-05);
}

template <class T>
DETCHECK_INLINE T tanh(T x) {
  const T size = T(20) < abs(x) ? T(20) : abs(x);
  const T z = size * size;
  const T near_zero = fma(size, z * tanh_curve(z), size);
  const T far = 1 - 2 / (exp_in_range(size + size) + 1);
  return copy_sign(size < T(0.625) ? near_zero : far, x);
}

// erf(x) / x - 1, where z = x^2 is up to 1.
DETCHECK_INLINE float erf_curve(float z) {
  return polynomial(z, 0.128379166F, -0.376126289F, 0.11283619F, -0.0268551745F, 0.00519084465F,
                    -0.00080318359F, 7.92413048e-05F);
}
DETCHECK_INLINE double erf_curve(double z) {
  return polynomial(z, 0.1283791670955126, -0.3761263890318388, 0.11283791670959031, -0.0268661706456739,
                    0.005223977629616825, -0.0008548327218984906, 0.0001205533882715354,
                    -1.4925763187488194e-05, 1.6463474680008818e-06, -1.6374660978811585e-07,
                    1.4813043258449134e-08, -1.193089877253998e-09, 6.851071071113529e-11);
}

// log(1 - erf(1 + u)), as closely as erf needs it, until erf rounds to 1.
DETCHECK_INLINE float erf_tail(float u) {
  return polynomial(u, -1.84960556F, -2.63896537F, -0.843130291F, -0.0414620563F, 0.00983455777F,
                    -0.00178921456F, 0.000176781716F);
}
DETCHECK_INLINE double erf_tail(double u) {
  return polynomial(u, -1.8496055099332485, -2.63896751423472, -0.8431072563624162, -0.04156109796252534,
                    0.010033824511838539, -0.0019778970096602606, 0.00023729938956649945,
                    2.6343188832353462e-05, -2.728952134947001e-05, 9.797176291688985e-06,
                    -2.259265310943462e-06, 2.991392973452061e-07, 7.060196878801758e-09,
                    -1.36085791737788e-08, 3.15576987259625e-09, -3.57775915069143e-10,
                    1.7159612599570972e-11);
}

template <class T>
DETCHECK_INLINE T erf(T x) {
  constexpr T kSaturated = kIsSingle<T> ? 4 : 6;
  const T size = kSaturated < abs(x) ? kSaturated : abs(x);
  const T near_zero = fma(size, erf_curve(size * size), size);
  const T far = 1 - exp_in_range(erf_tail(size - 1));
  return copy_sign(size < 1 ? near_zero : far, x);
}

template <class T>
DETCHECK_INLINE T sigmoid(T x) {
  const T decay = exp(-abs(x));
  const T numerator = x < 0 ? decay : T(1);
  const T sum = 1 + decay;
  const T quotient = numerator / sum;
  // Undoes the roundings of the sum and the quotient, which with exp's would pass 2 ulp.
  const T residual = fma(-quotient, decay - (sum - 1), fma(-quotient, sum, numerator));
  return fma(residual, x < 0 ? 1 - quotient : quotient, quotient);
}

template <class T>
DETCHECK_INLINE T softplus(T x) {
  return (x < 0 ? T(0) : x) + log1p(exp(-abs(x)));
}

}  // namespace detcheck::math
