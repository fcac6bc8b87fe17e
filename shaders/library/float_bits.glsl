// Floats and doubles taken apart. Compilers assume that NaN, infinities and signed zeros do not
// matter, so whatever depends on them goes through the bits.

// Macros, because not every compiler accepts a bit cast as a constant expression.
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)
#define DOUBLE_INFINITY packDouble2x32(uvec2(0u, 0x7FF00000u))
#define DOUBLE_NAN packDouble2x32(uvec2(0u, 0x7FF80000u))

const float PI = 3.14159265358979;
const double DOUBLE_PI = 3.14159265358979323846lf;
const uint SIGN_BIT = 0x80000000u;

uint magnitude_bits(float x) { return floatBitsToUint(x) & ~SIGN_BIT; }
uvec2 magnitude_bits(double x) { return unpackDouble2x32(x) & ~uvec2(0u, SIGN_BIT); }

bool is_nan(float x) { return magnitude_bits(x) > 0x7F800000u; }
bool is_nan(double x) { return wide_is_less(uvec2(0u, 0x7FF00000u), magnitude_bits(x)); }

bvec4 nan_lanes(vec4 x) { return greaterThan(floatBitsToUint(x) & ~SIGN_BIT, uvec4(0x7F800000u)); }

bool is_inf(float x) { return magnitude_bits(x) == 0x7F800000u; }
bool is_inf(double x) { return magnitude_bits(x) == uvec2(0u, 0x7FF00000u); }

bool is_finite(float x) { return magnitude_bits(x) < 0x7F800000u; }
bool is_finite(double x) { return magnitude_bits(x).y < 0x7FF00000u; }

bool is_zero(float x) { return magnitude_bits(x) == 0u; }
bool is_zero(double x) { return magnitude_bits(x) == uvec2(0u); }

// True for -0 as well.
bool has_minus(float x) { return floatBitsToUint(x) >= SIGN_BIT; }
bool has_minus(double x) { return unpackDouble2x32(x).y >= SIGN_BIT; }

// The magnitude of x, with the given sign.
float with_minus(bool minus, float x) {
    return uintBitsToFloat(magnitude_bits(x) | (minus ? SIGN_BIT : 0u));
}
double with_minus(bool minus, double x) {
    return packDouble2x32(magnitude_bits(x) | uvec2(0u, minus ? SIGN_BIT : 0u));
}

// `result`, unless x is NaN.
float keep_nan(float x, float result) { return mix(result, x, is_nan(x)); }
double keep_nan(double x, double result) { return is_nan(x) ? x : result; }

// The result of an odd function at x, given its value at |x|. The sign comes last: in the other
// order, llvmpipe's LLVM 15 miscompiles this for processors with AVX-512.
float odd_result(float x, float result) { return with_minus(has_minus(x), keep_nan(x, result)); }
double odd_result(double x, double result) { return with_minus(has_minus(x), keep_nan(x, result)); }

// x itself, for a moderate x, but a compiler cannot regroup arithmetic across it. It stands in
// for `precise`, which GLSL 3.30 lacks.
float fenced(float x) { return max(x, -1e37); }
double fenced(double x) { return max(x, -1e300lf); }

// The leading half of x's significant bits. The product of two such numbers is exact.
float leading_half(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xFFFFF000u); }
double leading_half(double x) {
    return packDouble2x32(unpackDouble2x32(x) & uvec2(0xF8000000u, 0xFFFFFFFFu));
}

// |x| = significand * 2^exponent, with exactly 24 bits (53 for a double) in the significand, even
// where x is denormal. x is finite and not zero.
uint significand_of(float x, out int exponent) {
    uint bits = magnitude_bits(x);
    bool denormal = bits < 0x00800000u;
    bits = denormal ? floatBitsToUint(float(int(bits))) : bits;
    exponent = int(bits >> 23) - (denormal ? 299 : 150);
    return (bits & 0x007FFFFFu) | 0x00800000u;
}
uvec2 significand_of(double x, out int exponent) {
    uvec2 bits = magnitude_bits(x);
    bool denormal = bits.y < 0x00100000u;
    bits = denormal ? unpackDouble2x32(double(bits.y) * 4294967296.0lf + double(bits.x)) : bits;
    exponent = int(bits.y >> 20) - (denormal ? 2149 : 1075);
    return uvec2(bits.x, (bits.y & 0x000FFFFFu) | 0x00100000u);
}

// x * 2^n for a positive, normal x. A denormal result becomes 0, as in the GPU's own arithmetic.
float times_two_to(float x, int n) {
    int bits = floatBitsToInt(x);
    int field = (bits >> 23) + n;
    return intBitsToFloat(field <= 0 ? 0 : field >= 255 ? 0x7F800000 : bits + (n << 23));
}
double times_two_to(double x, int n) {
    uvec2 bits = unpackDouble2x32(x);
    int field = int(bits.y >> 20) + n;
    bits.y += uint(n) << 20;
    return field <= 0 ? 0.0lf : field >= 2047 ? DOUBLE_INFINITY : packDouble2x32(bits);
}
