// Conversions between the value types: float, double, int, uint, bool, ivec2 (int64) and uvec2
// (uint64). As in C, integers wrap and floats truncate. Where C is silent, NaN gives 0, a float
// out of range saturates, and a negative float reaches an unsigned type through the signed one.

bool to_bool(bool x) { return x; }
bool to_bool(int x) { return x != 0; }
bool to_bool(uint x) { return x != 0u; }
bool to_bool(ivec2 x) { return x != ivec2(0); }
bool to_bool(uvec2 x) { return x != uvec2(0u); }
bool to_bool(float x) { return !is_zero(x); }
bool to_bool(double x) { return !is_zero(x); }

float to_float(bool x) { return float(x); }
float to_float(int x) { return float(x); }
float to_float(uint x) { return float(x); }
float to_float(uvec2 x) {
    // Round once: keep the leading 32 bits, and let the last say whether any were dropped.
    int dropped = bit_length(x.y);
    uvec2 kept = wide_shift_right(x, dropped);
    uint inexact = uint(wide_shift_left(kept, dropped) != x);
    return float(kept.x | inexact) * intBitsToFloat((127 + dropped) << 23);
}
float to_float(ivec2 x) { return with_minus(x.y < 0, to_float(wide_magnitude(x))); }
float to_float(float x) { return x; }
float to_float(double x) { return float(x); }

double to_double(bool x) { return x ? 1.0lf : 0.0lf; }
double to_double(int x) { return double(x); }
double to_double(uint x) { return double(x); }
double to_double(ivec2 x) { return double(x.y) * 4294967296.0lf + double(uint(x.x)); }
double to_double(uvec2 x) { return double(x.y) * 4294967296.0lf + double(x.x); }
double to_double(float x) {
    // The GPU's own conversion would flush a denormal float.
    uint bits = magnitude_bits(x);
    double denormal = with_minus(has_minus(x), double(bits) * 1.4012984643248171e-45lf);
    return bits < 0x00800000u ? denormal : double(x);
}
double to_double(double x) { return x; }

// significand * 2^exponent, truncated. It saturates past `limit`, the exponent that fills 64 bits.
uvec2 wide_scaled(uvec2 significand, int exponent, int limit) {
    if (exponent > limit) return uvec2(0xFFFFFFFFu);
    return exponent >= 0 ? wide_shift_left(significand, exponent)
                         : wide_shift_right(significand, min(-exponent, 63));
}

// |x| as a whole number.
uvec2 wide_truncated(float x) {
    int exponent;
    uint significand = significand_of(x, exponent);
    return is_nan(x) ? uvec2(0u) : wide_scaled(uvec2(significand, 0u), exponent, 40);
}
uvec2 wide_truncated(double x) {
    int exponent;
    uvec2 significand = significand_of(x, exponent);
    return is_nan(x) ? uvec2(0u) : wide_scaled(significand, exponent, 11);
}

ivec2 wide_saturated(bool minus, uvec2 magnitude) {
    uvec2 limit = minus ? uvec2(0u, SIGN_BIT) : ~uvec2(0u, SIGN_BIT);
    return ivec2(magnitude.y < SIGN_BIT ? wide_negate_if(minus, magnitude) : limit);
}

ivec2 to_int64(bool x) { return ivec2(int(x), 0); }
ivec2 to_int64(int x) { return ivec2(x, x >> 31); }
ivec2 to_int64(uint x) { return ivec2(int(x), 0); }
ivec2 to_int64(ivec2 x) { return x; }
ivec2 to_int64(uvec2 x) { return ivec2(x); }
ivec2 to_int64(float x) { return wide_saturated(has_minus(x), wide_truncated(x)); }
ivec2 to_int64(double x) { return wide_saturated(has_minus(x), wide_truncated(x)); }

uvec2 to_uint64(bool x) { return uvec2(uint(x), 0u); }
uvec2 to_uint64(int x) { return uvec2(to_int64(x)); }
uvec2 to_uint64(uint x) { return uvec2(x, 0u); }
uvec2 to_uint64(ivec2 x) { return uvec2(x); }
uvec2 to_uint64(uvec2 x) { return x; }
uvec2 to_uint64(float x) { return has_minus(x) ? uvec2(to_int64(x)) : wide_truncated(x); }
uvec2 to_uint64(double x) { return has_minus(x) ? uvec2(to_int64(x)) : wide_truncated(x); }

int to_int(bool x) { return int(x); }
int to_int(int x) { return x; }
int to_int(uint x) { return int(x); }
int to_int(ivec2 x) { return x.x; }
int to_int(uvec2 x) { return int(x.x); }
int to_int(float x) {
    return is_nan(x) ? 0 : x >= 2147483648.0 ? 0x7FFFFFFF : int(max(x, -2147483648.0));
}
int to_int(double x) { return is_nan(x) ? 0 : int(clamp(x, -2147483648.0lf, 2147483647.0lf)); }

uint to_uint(bool x) { return uint(x); }
uint to_uint(int x) { return uint(x); }
uint to_uint(uint x) { return x; }
uint to_uint(ivec2 x) { return uint(x.x); }
uint to_uint(uvec2 x) { return x.x; }
uint to_uint(float x) {
    return is_nan(x) || x < 1.0 ? uint(to_int(x)) : x >= 4294967296.0 ? 0xFFFFFFFFu : uint(x);
}
uint to_uint(double x) {
    return is_nan(x) || x < 1.0lf ? uint(to_int(x)) : uint(min(x, 4294967295.0lf));
}

// Saturates, so that an index that is out of range stays out of range.
int to_index(int x) { return x; }
int to_index(uint x) { return int(min(x, 0x7FFFFFFFu)); }
int to_index(ivec2 x) { return x.y == (x.x >> 31) ? x.x : (x.y >> 31) ^ 0x7FFFFFFF; }
int to_index(uvec2 x) { return x.y == 0u ? to_index(x.x) : 0x7FFFFFFF; }
