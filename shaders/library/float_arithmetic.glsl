// Arithmetic on float and double with the special values of IEEE 754. Drivers may flush denormals.

float add(float a, float b) { return a + b; }
double add(double a, double b) { return a + b; }

float subtract(float a, float b) { return a - b; }
double subtract(double a, double b) { return a - b; }

float multiply(float a, float b) { return a * b; }
double multiply(double a, double b) { return a * b; }

float negate(float a) { return with_minus(!has_minus(a), a); }
double negate(double a) { return with_minus(!has_minus(a), a); }

float absolute(float a) { return with_minus(false, a); }
double absolute(double a) { return with_minus(false, a); }

float sign_of(float a) { return is_zero(a) ? 0.0 : odd_result(a, 1.0); }
double sign_of(double a) { return is_zero(a) ? 0.0lf : odd_result(a, 1.0lf); }

// An integer that sorts as the float does, denormals included. Both zeros give 0.
int ordinal_of(float a) { return int(word_negate_if(has_minus(a), magnitude_bits(a))); }
ivec2 ordinal_of(double a) { return ivec2(wide_negate_if(has_minus(a), magnitude_bits(a))); }

bool is_equal(float a, float b) { return !is_nan(a) && ordinal_of(a) == ordinal_of(b); }
bool is_equal(double a, double b) { return !is_nan(a) && ordinal_of(a) == ordinal_of(b); }

bool is_less(float a, float b) { return !is_nan(a) && !is_nan(b) && ordinal_of(a) < ordinal_of(b); }
bool is_less(double a, double b) {
    return !is_nan(a) && !is_nan(b) && wide_is_less_signed(ordinal_of(a), ordinal_of(b));
}

bool is_less_equal(float a, float b) {
    return !is_nan(a) && !is_nan(b) && ordinal_of(a) <= ordinal_of(b);
}
bool is_less_equal(double a, double b) {
    return !is_nan(a) && !is_nan(b) && !wide_is_less_signed(ordinal_of(b), ordinal_of(a));
}

// The built-ins drop NaN.
float minimum(float a, float b) { return keep_nan(a, keep_nan(b, min(a, b))); }
double minimum(double a, double b) { return keep_nan(a, keep_nan(b, min(a, b))); }
vec4 minimum(vec4 a, vec4 b) { return mix(mix(min(a, b), b, nan_lanes(b)), a, nan_lanes(a)); }

float maximum(float a, float b) { return keep_nan(a, keep_nan(b, max(a, b))); }
double maximum(double a, double b) { return keep_nan(a, keep_nan(b, max(a, b))); }
vec4 maximum(vec4 a, vec4 b) { return mix(mix(max(a, b), b, nan_lanes(b)), a, nan_lanes(a)); }

float floor_of(float x) { return odd_result(x, floor(x)); }
double floor_of(double x) { return is_finite(x) ? odd_result(x, floor(x)) : x; }

float ceil_of(float x) { return odd_result(x, ceil(x)); }
double ceil_of(double x) { return is_finite(x) ? odd_result(x, ceil(x)) : x; }

float round_even(float x) { return odd_result(x, roundEven(x)); }
double round_even(double x) { return is_finite(x) ? odd_result(x, roundEven(x)) : x; }

// Correctly rounded. A GPU multiplies by an approximate reciprocal, so its quotient of the
// significands is only an estimate. The remainder corrects it: being small, that is exact even
// though the integer products wrap.
float divide(float a, float b) {
    int a_exponent, b_exponent;
    uint top = significand_of(a, a_exponent), bottom = significand_of(b, b_exponent);
    int places = top < bottom ? 24 : 23;
    float reciprocal = 1.0 / float(int(bottom));
    int quotient = int(float(int(top)) * reciprocal * float(1 << places));
    int rest = int((top << places) - uint(quotient) * bottom);
    int correction = int(floor(float(rest) * reciprocal));
    quotient += correction + int(2 * (rest - correction * int(bottom)) > int(bottom));
    float result = times_two_to(float(quotient), a_exponent - b_exponent - places);

    bool vanishes = is_zero(a) || is_inf(b), explodes = is_inf(a) || is_zero(b);
    result = vanishes ? 0.0 : explodes ? INFINITY : result;
    result = with_minus(has_minus(a) != has_minus(b), result);
    return is_nan(a) || is_nan(b) || (vanishes && explodes) ? NAN : result;
}
double divide(double a, double b) {
    int a_exponent, b_exponent;
    uvec2 top = significand_of(a, a_exponent), bottom = significand_of(b, b_exponent);
    int places = wide_is_less(top, bottom) ? 53 : 52;
    double reciprocal = 1.0lf / to_double(bottom);
    uvec2 quotient = wide_truncated(times_two_to(to_double(top) * reciprocal, places));
    uvec2 rest = wide_subtract(wide_shift_left(top, places), wide_multiply(quotient, bottom));
    uvec2 correction = to_uint64(int(floor(to_double(ivec2(rest)) * reciprocal)));
    rest = wide_subtract(rest, wide_multiply(correction, bottom));
    bool round_up = wide_is_less_signed(ivec2(bottom), ivec2(wide_add(rest, rest)));
    quotient = wide_add(wide_add(quotient, correction), to_uint64(round_up));
    double result = times_two_to(to_double(quotient), a_exponent - b_exponent - places);

    bool vanishes = is_zero(a) || is_inf(b), explodes = is_inf(a) || is_zero(b);
    result = vanishes ? 0.0lf : explodes ? DOUBLE_INFINITY : result;
    result = with_minus(has_minus(a) != has_minus(b), result);
    return is_nan(a) || is_nan(b) || (vanishes && explodes) ? DOUBLE_NAN : result;
}

// The built-in is approximate, and is corrected as in divide, so that whole roots are whole.
float sqrt_of(float x) {
    int exponent;
    uint square = significand_of(x, exponent);
    int places = 24 - (exponent & 1);
    float estimate = floor(sqrt(float(int(square)) * float(1 << places)));
    int rest = int((square << places) - uint(estimate) * uint(estimate));
    int root = int(estimate) + int(floor(0.5 * float(rest) / estimate));
    root += int(int(square << places) - root * root > root);
    float result = times_two_to(float(root), (exponent - places) >> 1);
    return is_zero(x) ? x : has_minus(x) ? NAN : is_finite(x) ? result : x;
}
double sqrt_of(double x) {
    int exponent;
    uvec2 square = significand_of(x, exponent);
    int places = 52 + (exponent & 1);
    double estimate = sqrt(times_two_to(to_double(square), places));
    uvec2 root = wide_truncated(estimate), scaled = wide_shift_left(square, places);
    ivec2 rest = ivec2(wide_subtract(scaled, wide_multiply(root, root)));
    root = wide_add(root, to_uint64(int(floor(0.5lf * to_double(rest) / estimate))));
    rest = ivec2(wide_subtract(scaled, wide_multiply(root, root)));
    root = wide_add(root, to_uint64(wide_is_less_signed(ivec2(root), rest)));
    double result = times_two_to(to_double(root), (exponent - places) >> 1);
    return is_zero(x) ? x : has_minus(x) ? DOUBLE_NAN : is_finite(x) ? result : x;
}

// C's fmod, which is exact: long division of the significands, several bits at a time.
float truncated_mod(float a, float b) {
    if (!is_finite(a) || is_nan(b) || is_zero(b)) return NAN;
    if (magnitude_bits(a) < magnitude_bits(b)) return a;
    int a_exponent, b_exponent;
    uint top = significand_of(a, a_exponent), bottom = significand_of(b, b_exponent);
    uint rest = top % bottom;
    for (int places = a_exponent - b_exponent; places > 0; places -= 8) {
        rest = (rest << min(places, 8)) % bottom;
    }
    return with_minus(has_minus(a), rest == 0u ? 0.0 : times_two_to(float(rest), b_exponent));
}
double truncated_mod(double a, double b) {
    if (!is_finite(a) || is_nan(b) || is_zero(b)) return DOUBLE_NAN;
    if (wide_is_less(magnitude_bits(a), magnitude_bits(b))) return a;
    int a_exponent, b_exponent;
    uvec2 rest = significand_of(a, a_exponent), bottom = significand_of(b, b_exponent);
    for (int places = a_exponent - b_exponent; places >= 0; places -= 30) {
        int n = min(places, 30);
        // Rounded to nearest, the digit is right or one too large.
        uint digit = uint(to_double(rest) * double(1 << n) / to_double(bottom) + 0.5lf);
        rest = wide_subtract(wide_shift_left(rest, n), wide_multiply(uvec2(digit, 0u), bottom));
        if (rest.y >= SIGN_BIT) rest = wide_add(rest, bottom);
    }
    double result = rest == uvec2(0u) ? 0.0lf : times_two_to(to_double(rest), b_exponent);
    return with_minus(has_minus(a), result);
}

float floor_mod(float a, float b) {
    float rest = truncated_mod(a, b);
    bool opposed = !is_zero(rest) && has_minus(a) != has_minus(b);
    return with_minus(has_minus(b), opposed ? rest + b : rest);
}
double floor_mod(double a, double b) {
    double rest = truncated_mod(a, b);
    bool opposed = !is_zero(rest) && has_minus(a) != has_minus(b);
    return with_minus(has_minus(b), opposed ? rest + b : rest);
}
