// exponentials.glsl in double precision, for which GLSL has no built-ins. The methods are the same.

const double DOUBLE_LN2 = 0.6931471805599453lf;
const double DOUBLE_LN2_HIGH = double(45426) / 65536.0lf;  // NVIDIA misreads long literals by an ulp.
const double DOUBLE_LN2_LOW = 1.4286068203094173e-06lf;

double exp_excess(double high, double low, out int n) {
    double whole = roundEven((high + low) * 1.4426950408889634lf);
    double r = fenced(high - whole * DOUBLE_LN2_HIGH) + (low - whole * DOUBLE_LN2_LOW);
    n = int(whole);
    double p = 2.091477283224809e-09lf;
    p = p * r + 2.510533724466521e-08lf;
    p = p * r + 2.755727343657049e-07lf;
    p = p * r + 2.755725511097889e-06lf;
    p = p * r + 2.480158732571076e-05lf;
    p = p * r + 0.00019841269875048905lf;
    p = p * r + 0.0013888888888883703lf;
    p = p * r + 0.00833333333332607lf;
    p = p * r + 0.04166666666666667lf;
    p = p * r + 0.1666666666666667lf;
    p = p * r + 0.5lf;
    return r + r * r * p;
}

double exp_of_sum(double high, double low) {
    int n;
    double excess = exp_excess(clamp(high, -1000.0lf, 1000.0lf), low, n);
    return times_two_to(1.0lf + excess, n);
}

double exp_of(double x) { return keep_nan(x, exp_of_sum(x, 0.0lf)); }

double expm1_moderate(double x) {
    int n;
    double excess = exp_excess(x, 0.0lf, n);
    double scale = times_two_to(1.0lf, n);
    return scale * excess + fenced(scale - 1.0lf);
}

double expm1_of(double x) {
    return odd_result(x, x > 80.0lf ? exp_of_sum(x, 0.0lf) : expm1_moderate(max(x, -80.0lf)));
}

double log_argument(double x, out int n) {
    uvec2 significand = significand_of(x, n);
    int places = significand.y > 0x0016A09Eu ? 53 : 52;
    n += places;
    return fenced(times_two_to(to_double(significand), -places) - 1.0lf);
}

double log_series(double z) {
    double p = 0.13089629160674623lf;
    p = p * z + 0.13268485680654427lf;
    p = p * z + 0.1538625044794019lf;
    p = p * z + 0.18181795442371984lf;
    p = p * z + 0.2222222239356661lf;
    p = p * z + 0.2857142857079543lf;
    p = p * z + 0.4000000000000089lf;
    p = p * z + 0.6666666666666666lf;
    return p * z;
}

double log_of_parts(double f, int n) {
    double s = f / (2.0lf + f);
    return double(n) * DOUBLE_LN2 + (f - s * fenced(f - log_series(s * s)));
}

double log_result(double x, double result) {
    return is_zero(x) ? -DOUBLE_INFINITY : has_minus(x) ? DOUBLE_NAN : is_finite(x) ? result : x;
}

double log_of(double x) {
    int n;
    double f = log_argument(x, n);
    return log_result(x, log_of_parts(f, n));
}

double log1p_of(double x) {
    int n;
    double f = log_argument(1.0lf + x, n);
    return is_zero(x) ? x : log_result(1.0lf + x, log_of_parts(n == 0 ? x : f, n));
}

double sigmoid_of(double x) {
    double small = exp_of_sum(-abs(x), 0.0lf);
    return keep_nan(x, (x < 0.0lf ? small : 1.0lf) / (1.0lf + small));
}

double softplus_of(double x) {
    return keep_nan(x, max(x, 0.0lf) + log1p_of(exp_of_sum(-abs(x), 0.0lf)));
}

double cosh_of(double x) {
    double halved = exp_of_sum(abs(x), -DOUBLE_LN2);
    return keep_nan(x, halved + 0.25lf / min(halved, 1e30lf));
}

double sinh_of(double x) {
    if (abs(x) > 20.0lf) return odd_result(x, exp_of_sum(abs(x), -DOUBLE_LN2));
    double t = expm1_moderate(abs(x));
    return odd_result(x, 0.5lf * (t + t / (t + 1.0lf)));
}

double tanh_of(double x) {
    double t = expm1_moderate(2.0lf * min(abs(x), 20.0lf));
    double reciprocal = 1.0lf / (t + 2.0lf);
    return odd_result(x, t < 2.0lf ? t * reciprocal : 1.0lf - 2.0lf * reciprocal);
}

double asinh_of(double x) {
    double a = abs(x);
    if (a > 1e9lf) return odd_result(x, log_of(a) + DOUBLE_LN2);
    return odd_result(x, log1p_of(a + a * a / (1.0lf + sqrt(1.0lf + a * a))));
}

double acosh_of(double x) {
    if (is_nan(x) || x < 1.0lf) return DOUBLE_NAN;
    double t = fenced(x - 1.0lf);
    return x > 1e9lf ? log_of(x) + DOUBLE_LN2 : log1p_of(t + sqrt_of(t * (t + 2.0lf)));
}

double atanh_of(double x) {
    double a = abs(x);
    if (a > 1.0lf) return DOUBLE_NAN;
    return odd_result(x, a == 1.0lf ? DOUBLE_INFINITY : 0.5lf * log1p_of(2.0lf * a / (1.0lf - a)));
}

double erf_of(double x) {
    double a = min(abs(x), 6.0lf), z = a * a, t = (a - 3.0lf) / (a + 3.0lf);
    // erf(a) / a for a <= 1
    double p = -7.795898827002142e-10lf;
    p = p * z + 1.3720064546777686e-08lf;
    p = p * z - 1.6208483801871705e-07lf;
    p = p * z + 1.6447424703317362e-06lf;
    p = p * z - 1.492473690741966e-05lf;
    p = p * z + 0.00012055294904839707lf;
    p = p * z - 0.0008548325975389692lf;
    p = p * z + 0.0052239776071164225lf;
    p = p * z - 0.02686617064323777lf;
    p = p * z + 0.11283791670945006lf;
    p = p * z - 0.37612638903183543lf;
    p = p * z + 1.1283791670955126lf;
    // erfc(a) * e^z for 1 <= a <= 6
    double q = 5.299013187569616e-07lf;
    q = q * t - 8.038912582338107e-06lf;
    q = q * t - 1.2340282011259606e-05lf;
    q = q * t + 6.417089032921638e-05lf;
    q = q * t + 4.5188608658010266e-05lf;
    q = q * t - 0.0005970811395660003lf;
    q = q * t + 0.0007077505681312548lf;
    q = q * t + 0.004269137639708936lf;
    q = q * t - 0.024392499445713273lf;
    q = q * t + 0.07166583715916637lf;
    q = q * t - 0.15011593649899332lf;
    q = q * t + 0.245603801712746lf;
    q = q * t - 0.3262335600430453lf;
    q = q * t + 0.17900115118138923lf;
    return odd_result(x, a < 1.0lf ? a * p : 1.0lf - q * exp_of_sum(-z, 0.0lf));
}
