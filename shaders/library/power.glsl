// Powers. The built-in has no negative bases and gets neither 0^0 nor 3^2 right.

uint power(uint x, uint y) {
    uint result = 1u;
    for (; y != 0u; y >>= 1) {
        if ((y & 1u) != 0u) result *= x;
        x *= x;
    }
    return result;
}
uvec2 power(uvec2 x, uvec2 y) {
    uvec2 result = uvec2(1u, 0u);
    for (; y != uvec2(0u); y = wide_shift_right(y, 1)) {
        if ((y.x & 1u) != 0u) result = wide_multiply(result, x);
        x = wide_multiply(x, x);
    }
    return result;
}

// A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1.
int power(int x, int y) {
    return y < 0 && word_magnitude(x) != 1u ? 0 : int(power(uint(x), word_magnitude(y)));
}
ivec2 power(ivec2 x, ivec2 y) {
    if (y.y < 0 && wide_magnitude(x) != uvec2(1u, 0u)) return ivec2(0);
    return ivec2(power(uvec2(x), wide_magnitude(y)));
}

// x^count by squaring, which is exact whenever the result can be.
float repeated_product(float x, int count) {
    float result = 1.0;
    for (int bit = 0; bit < 7; bit++) {
        if (((count >> bit) & 1) != 0) result *= x;
        x *= x;
    }
    return result;
}
double repeated_product(double x, int count) {
    double result = 1.0lf;
    for (int bit = 0; bit < 10; bit++) {
        if (((count >> bit) & 1) != 0) result *= x;
        x *= x;
    }
    return result;
}

// e^(y ln x). The exponential turns absolute error into relative error, so its argument is
// carried with more bits than one number holds.
float positive_power(float x, float y) {
    int n;
    float f = log_argument(x, n);
    // s = f / (2 + f), in two parts
    float divisor = 2.0 + f, divisor_high = leading_half(divisor);
    float divisor_low = f - fenced(divisor_high - 2.0);
    float s = f / divisor, s_high = leading_half(s);
    float s_low = (fenced(f - s_high * divisor_high) - s_high * divisor_low) / divisor;
    // ln x, in two parts
    float octaves = float(n) * LN2_HIGH;
    float tail = fenced(float(n) * LN2_LOW + 2.0 * s_low + s * log_series(s * s));
    float log_high = leading_half(octaves + 2.0 * s_high + tail);
    float log_low = fenced(fenced(octaves - log_high) + 2.0 * s_high) + tail;
    // y ln x, in two parts. The clamp on the second acts only when the result is out of range.
    float y_high = leading_half(y);
    float low = fenced(y - y_high) * log_high + y * log_low;
    return exp_of_sum(y_high * log_high, clamp(low, -1.0, 1.0));
}
double positive_power(double x, double y) {
    int n;
    double f = log_argument(x, n);
    double divisor = 2.0lf + f, divisor_high = leading_half(divisor);
    double divisor_low = f - fenced(divisor_high - 2.0lf);
    double s = f / divisor, s_high = leading_half(s);
    double s_low = (fenced(f - s_high * divisor_high) - s_high * divisor_low) / divisor;
    double octaves = double(n) * DOUBLE_LN2_HIGH;
    double tail = fenced(double(n) * DOUBLE_LN2_LOW + 2.0lf * s_low + s * log_series(s * s));
    double log_high = leading_half(octaves + 2.0lf * s_high + tail);
    double log_low = fenced(fenced(octaves - log_high) + 2.0lf * s_high) + tail;
    double y_high = leading_half(y);
    double low = fenced(y - y_high) * log_high + y * log_low;
    return exp_of_sum(y_high * log_high, clamp(low, -1.0lf, 1.0lf));
}

// C's pow. Repeated products serve every whole exponent for which the result can be exact.
float power(float x, float y) {
    // Past the clamp every exponent is even, and overflows or vanishes, as infinity does.
    float a = abs(x), bounded = clamp(y, -1e30, 1e30);
    bool whole = floor(bounded) == bounded, odd = whole && fract(0.5 * bounded) != 0.0;
    bool power_of_two = (magnitude_bits(x) & 0x007FFFFFu) == 0u;
    float result;
    if (is_zero(x) || is_inf(x)) {
        result = is_zero(x) == has_minus(y) ? INFINITY : 0.0;
    } else if (whole && (power_of_two ? abs(y) < 128.0 : y >= -1.0 && y <= 16.0)) {
        result = repeated_product(y < 0.0 ? divide(1.0, a) : a, int(abs(y)));
    } else {
        result = y == 0.5 ? sqrt_of(a) : positive_power(a, bounded);
    }
    if (is_zero(y) || (!is_nan(x) && x == 1.0)) return 1.0;
    bool imaginary = has_minus(x) && !is_zero(x) && is_finite(x) && !whole;
    if (is_nan(x) || is_nan(y) || imaginary) return NAN;
    return with_minus(has_minus(x) && odd, result);
}
double power(double x, double y) {
    double a = abs(x), bounded = clamp(y, -1e30lf, 1e30lf);
    bool whole = floor(bounded) == bounded, odd = whole && fract(0.5lf * bounded) != 0.0lf;
    bool power_of_two = (magnitude_bits(x) & uvec2(0xFFFFFFFFu, 0x000FFFFFu)) == uvec2(0u);
    double result;
    if (is_zero(x) || is_inf(x)) {
        result = is_zero(x) == has_minus(y) ? DOUBLE_INFINITY : 0.0lf;
    } else if (whole && (power_of_two ? abs(y) < 1024.0lf : y >= -1.0lf && y <= 34.0lf)) {
        result = repeated_product(y < 0.0lf ? divide(1.0lf, a) : a, int(abs(y)));
    } else {
        result = y == 0.5lf ? sqrt_of(a) : positive_power(a, bounded);
    }
    if (is_zero(y) || (!is_nan(x) && x == 1.0lf)) return 1.0lf;
    bool imaginary = has_minus(x) && !is_zero(x) && is_finite(x) && !whole;
    if (is_nan(x) || is_nan(y) || imaginary) return DOUBLE_NAN;
    return with_minus(has_minus(x) && odd, result);
}
