// Exponentials, logarithms and what is built on them, to a few units in the last place. The
// built-ins bound only their absolute error, and mishandle special values. Polynomials are
// Chebyshev fits over the stated ranges.

const float LN2 = 0.6931471805599453;
// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
const float LN2_HIGH = 0.693145751953125;
const float LN2_LOW = 1.4286068e-6;

// e^(high + low) = (1 + result) * 2^n
float exp_excess(float high, float low, out int n) {
    float whole = roundEven((high + low) * 1.442695);
    float r = fenced(high - whole * LN2_HIGH) + (low - whole * LN2_LOW);
    n = int(whole);
    // (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2
    float p = 0.0013926268;
    p = p * r + 0.008363247;
    p = p * r + 0.041666552;
    p = p * r + 0.16666576;
    p = p * r + 0.5;
    return r + r * r * p;
}

// e^(high + low), without rounding the sum. `low` is small.
float exp_of_sum(float high, float low) {
    int n;
    float excess = exp_excess(clamp(high, -200.0, 200.0), low, n);
    return times_two_to(1.0 + excess, n);
}

float exp_of(float x) { return keep_nan(x, exp_of_sum(x, 0.0)); }

// e^x - 1 for |x| <= 80
float expm1_moderate(float x) {
    int n;
    float excess = exp_excess(x, 0.0, n);
    float scale = intBitsToFloat((127 + n) << 23);
    return scale * excess + fenced(scale - 1.0);
}

float expm1_of(float x) {
    return odd_result(x, x > 80.0 ? exp_of_sum(x, 0.0) : expm1_moderate(max(x, -80.0)));
}

// |x| = (1 + result) * 2^n, with 1 + result between sqrt(1/2) and sqrt(2)
float log_argument(float x, out int n) {
    uint significand = significand_of(x, n);
    int places = significand > 0x00B504F3u ? 24 : 23;
    n += places;
    return float(int(significand) - (1 << places)) * intBitsToFloat((127 - places) << 23);
}

// ln((1 + s) / (1 - s)) = s * (2 + result), for z = s^2 <= 0.0295
float log_series(float z) {
    float p = 0.23332913;
    p = p * z + 0.28550732;
    p = p * z + 0.40000123;
    p = p * z + 0.6666667;
    return p * z;
}

// ln((1 + f) * 2^n), for f as log_argument gives it
float log_of_parts(float f, int n) {
    float s = f / (2.0 + f);
    return float(n) * LN2 + (f - s * fenced(f - log_series(s * s)));
}

// `result`, unless the logarithm of x is a special value.
float log_result(float x, float result) {
    return is_zero(x) ? -INFINITY : has_minus(x) ? NAN : is_finite(x) ? result : x;
}

float log_of(float x) {
    int n;
    float f = log_argument(x, n);
    return log_result(x, log_of_parts(f, n));
}

float log1p_of(float x) {
    int n;
    float f = log_argument(1.0 + x, n);
    return is_zero(x) ? x : log_result(1.0 + x, log_of_parts(n == 0 ? x : f, n));
}

float sigmoid_of(float x) {
    float small = exp_of_sum(-abs(x), 0.0);
    return keep_nan(x, (x < 0.0 ? small : 1.0) / (1.0 + small));
}

float softplus_of(float x) { return keep_nan(x, max(x, 0.0) + log1p_of(exp_of_sum(-abs(x), 0.0))); }

float cosh_of(float x) {
    float halved = exp_of_sum(abs(x), -LN2);
    return keep_nan(x, halved + 0.25 / halved);
}

float sinh_of(float x) {
    float t = expm1_moderate(min(abs(x), 20.0));
    return odd_result(x, abs(x) > 20.0 ? exp_of_sum(abs(x), -LN2) : 0.5 * (t + t / (t + 1.0)));
}

float tanh_of(float x) {
    float t = expm1_moderate(2.0 * min(abs(x), 10.0));
    float reciprocal = 1.0 / (t + 2.0);
    // The second form reaches exactly 1, and never passes it.
    return odd_result(x, t < 2.0 ? t * reciprocal : 1.0 - 2.0 * reciprocal);
}

float asinh_of(float x) {
    float a = abs(x);
    if (a > 1e9) return odd_result(x, log_of(a) + LN2);
    return odd_result(x, log1p_of(a + a * a / (1.0 + sqrt(1.0 + a * a))));
}

float acosh_of(float x) {
    if (is_nan(x) || x < 1.0) return NAN;
    float t = fenced(x - 1.0);
    return x > 1e9 ? log_of(x) + LN2 : log1p_of(t + sqrt(t * (t + 2.0)));
}

float atanh_of(float x) {
    float a = abs(x);
    if (a > 1.0) return NAN;
    return odd_result(x, a == 1.0 ? INFINITY : 0.5 * log1p_of(2.0 * a / (1.0 - a)));
}

float erf_of(float x) {
    float a = min(abs(x), 4.0), z = a * a;
    // erf(a) / a for a <= 1
    float p = 7.875875e-5;
    p = p * z - 0.00080168643;
    p = p * z + 0.0051890872;
    p = p * z - 0.026854211;
    p = p * z + 0.11283594;
    p = p * z - 0.37612626;
    p = p * z + 1.1283791;
    // log2(erfc(a)) for 1 <= a <= 4, by least squares weighted with erfc(a)
    float q = 0.00021984929;
    q = q * a - 0.0037702927;
    q = q * a + 0.029572481;
    q = q * a - 0.14470592;
    q = q * a - 0.9253142;
    q = q * a - 1.6232319;
    q = q * a - 0.0011868052;
    return odd_result(x, a < 1.0 ? a * p : 1.0 - exp2(q));
}
