// Arithmetic on int, uint, ivec2 (int64), uvec2 (uint64) and bool. Results wrap.

int add(int a, int b) { return a + b; }
uint add(uint a, uint b) { return a + b; }
ivec2 add(ivec2 a, ivec2 b) { return ivec2(wide_add(uvec2(a), uvec2(b))); }
uvec2 add(uvec2 a, uvec2 b) { return wide_add(a, b); }

int subtract(int a, int b) { return a - b; }
uint subtract(uint a, uint b) { return a - b; }
ivec2 subtract(ivec2 a, ivec2 b) { return ivec2(wide_subtract(uvec2(a), uvec2(b))); }
uvec2 subtract(uvec2 a, uvec2 b) { return wide_subtract(a, b); }

int multiply(int a, int b) { return a * b; }
uint multiply(uint a, uint b) { return a * b; }
ivec2 multiply(ivec2 a, ivec2 b) { return ivec2(wide_multiply(uvec2(a), uvec2(b))); }
uvec2 multiply(uvec2 a, uvec2 b) { return wide_multiply(a, b); }

int negate(int a) { return -a; }
uint negate(uint a) { return 0u - a; }
ivec2 negate(ivec2 a) { return ivec2(wide_negate_if(true, uvec2(a))); }
uvec2 negate(uvec2 a) { return wide_negate_if(true, a); }

uint word_negate_if(bool negative, uint a) { return negative ? 0u - a : a; }

uint word_magnitude(int a) { return word_negate_if(a < 0, uint(a)); }

int absolute(int a) { return int(word_magnitude(a)); }
uint absolute(uint a) { return a; }
ivec2 absolute(ivec2 a) { return ivec2(wide_magnitude(a)); }
uvec2 absolute(uvec2 a) { return a; }

int sign_of(int a) { return sign(a); }
uint sign_of(uint a) { return min(a, 1u); }
ivec2 sign_of(ivec2 a) { return a.y < 0 ? ivec2(-1) : ivec2(int(a != ivec2(0)), 0); }
uvec2 sign_of(uvec2 a) { return uvec2(uint(a != uvec2(0u)), 0u); }

// Division truncates, and a divisor of 0 gives 0. Signed types divide their magnitudes: GLSL
// leaves % undefined for negative operands, and the lowest int divided by -1 crashes softpipe.
uint divide(uint a, uint b) { return b == 0u ? 0u : a / max(b, 1u); }
int divide(int a, int b) {
    return int(word_negate_if((a ^ b) < 0, divide(word_magnitude(a), word_magnitude(b))));
}
uvec2 divide(uvec2 a, uvec2 b) { return wide_divide(a, b).xy; }
ivec2 divide(ivec2 a, ivec2 b) {
    return ivec2(wide_negate_if((a.y ^ b.y) < 0, divide(wide_magnitude(a), wide_magnitude(b))));
}

// The remainder with the sign of the dividend.
uint truncated_mod(uint a, uint b) { return a % max(b, 1u); }
int truncated_mod(int a, int b) {
    return int(word_negate_if(a < 0, truncated_mod(word_magnitude(a), word_magnitude(b))));
}
uvec2 truncated_mod(uvec2 a, uvec2 b) { return wide_divide(a, b).zw; }
ivec2 truncated_mod(ivec2 a, ivec2 b) {
    return ivec2(wide_negate_if(a.y < 0, truncated_mod(wide_magnitude(a), wide_magnitude(b))));
}

// The remainder with the sign of the divisor.
uint floor_mod(uint a, uint b) { return truncated_mod(a, b); }
int floor_mod(int a, int b) {
    int rest = truncated_mod(a, b);
    return rest != 0 && (a ^ b) < 0 ? rest + b : rest;
}
uvec2 floor_mod(uvec2 a, uvec2 b) { return truncated_mod(a, b); }
ivec2 floor_mod(ivec2 a, ivec2 b) {
    ivec2 rest = truncated_mod(a, b);
    return rest != ivec2(0) && (a.y ^ b.y) < 0 ? add(rest, b) : rest;
}

bool is_equal(bool a, bool b) { return a == b; }
bool is_equal(int a, int b) { return a == b; }
bool is_equal(uint a, uint b) { return a == b; }
bool is_equal(ivec2 a, ivec2 b) { return a == b; }
bool is_equal(uvec2 a, uvec2 b) { return a == b; }

bool wide_is_less_signed(ivec2 a, ivec2 b) {
    return a.y < b.y || (a.y == b.y && uint(a.x) < uint(b.x));
}

bool is_less(bool a, bool b) { return !a && b; }
bool is_less(int a, int b) { return a < b; }
bool is_less(uint a, uint b) { return a < b; }
bool is_less(ivec2 a, ivec2 b) { return wide_is_less_signed(a, b); }
bool is_less(uvec2 a, uvec2 b) { return wide_is_less(a, b); }

bool is_less_equal(bool a, bool b) { return !a || b; }
bool is_less_equal(int a, int b) { return a <= b; }
bool is_less_equal(uint a, uint b) { return a <= b; }
bool is_less_equal(ivec2 a, ivec2 b) { return !wide_is_less_signed(b, a); }
bool is_less_equal(uvec2 a, uvec2 b) { return !wide_is_less(b, a); }

bool minimum(bool a, bool b) { return a && b; }
int minimum(int a, int b) { return min(a, b); }
uint minimum(uint a, uint b) { return min(a, b); }
ivec2 minimum(ivec2 a, ivec2 b) { return wide_is_less_signed(b, a) ? b : a; }
uvec2 minimum(uvec2 a, uvec2 b) { return wide_is_less(b, a) ? b : a; }

bool maximum(bool a, bool b) { return a || b; }
int maximum(int a, int b) { return max(a, b); }
uint maximum(uint a, uint b) { return max(a, b); }
ivec2 maximum(ivec2 a, ivec2 b) { return wide_is_less_signed(a, b) ? b : a; }
uvec2 maximum(uvec2 a, uvec2 b) { return wide_is_less(a, b) ? b : a; }

bool bit_and(bool a, bool b) { return a && b; }
int bit_and(int a, int b) { return a & b; }
uint bit_and(uint a, uint b) { return a & b; }
ivec2 bit_and(ivec2 a, ivec2 b) { return a & b; }
uvec2 bit_and(uvec2 a, uvec2 b) { return a & b; }

bool bit_or(bool a, bool b) { return a || b; }
int bit_or(int a, int b) { return a | b; }
uint bit_or(uint a, uint b) { return a | b; }
ivec2 bit_or(ivec2 a, ivec2 b) { return a | b; }
uvec2 bit_or(uvec2 a, uvec2 b) { return a | b; }

bool bit_xor(bool a, bool b) { return a != b; }
int bit_xor(int a, int b) { return a ^ b; }
uint bit_xor(uint a, uint b) { return a ^ b; }
ivec2 bit_xor(ivec2 a, ivec2 b) { return a ^ b; }
uvec2 bit_xor(uvec2 a, uvec2 b) { return a ^ b; }

bool bit_not(bool a) { return !a; }
int bit_not(int a) { return ~a; }
uint bit_not(uint a) { return ~a; }
ivec2 bit_not(ivec2 a) { return ~a; }
uvec2 bit_not(uvec2 a) { return ~a; }

// A count that is negative or past the width shifts every bit out.
uint shift_left(uint a, uint count) { return count < 32u ? a << (count & 31u) : 0u; }
int shift_left(int a, int count) { return int(shift_left(uint(a), uint(count))); }
uvec2 shift_left(uvec2 a, uvec2 count) {
    return count.y == 0u && count.x < 64u ? wide_shift_left(a, int(count.x)) : uvec2(0u);
}
ivec2 shift_left(ivec2 a, ivec2 count) { return ivec2(shift_left(uvec2(a), uvec2(count))); }

uint shift_right(uint a, uint count) { return count < 32u ? a >> (count & 31u) : 0u; }
int shift_right(int a, int count) { return a >> int(min(uint(count), 31u)); }
uvec2 shift_right(uvec2 a, uvec2 count) {
    return count.y == 0u && count.x < 64u ? wide_shift_right(a, int(count.x)) : uvec2(0u);
}
ivec2 shift_right(ivec2 a, ivec2 count) {
    int fill = a.y >> 31;
    return ivec2(shift_right(uvec2(a ^ fill), uvec2(count))) ^ fill;
}
