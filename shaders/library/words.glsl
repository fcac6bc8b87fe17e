// Unsigned 64-bit arithmetic on two words: x is the low one, y the high one. Results wrap.

// The number of bits up to the highest that is set.
int bit_length(uint a) {
#if __VERSION__ >= 430
    return findMSB(a) + 1;
#else
    // With the second bit cleared, the conversion cannot round up to the next power of two.
    return max((floatBitsToInt(float(a & ~(a >> 1))) >> 23) - 126, 0);
#endif
}

bool wide_is_less(uvec2 a, uvec2 b) { return a.y < b.y || (a.y == b.y && a.x < b.x); }

uvec2 wide_add(uvec2 a, uvec2 b) {
    uvec2 sum = a + b;
    return uvec2(sum.x, sum.y + uint(sum.x < a.x));
}

uvec2 wide_subtract(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }

uvec2 wide_negate_if(bool negative, uvec2 a) { return negative ? wide_subtract(uvec2(0u), a) : a; }

uvec2 wide_magnitude(ivec2 a) { return wide_negate_if(a.y < 0, uvec2(a)); }

// All 64 bits of the product of two words.
uvec2 wide_product(uint a, uint b) {
#if __VERSION__ >= 430
    uint high, low;
    umulExtended(a, b, high, low);
    return uvec2(low, high);
#else
    uint a_low = a & 0xFFFFu, a_high = a >> 16, b_low = b & 0xFFFFu, b_high = b >> 16;
    uint first = a_high * b_low + ((a_low * b_low) >> 16);
    uint second = a_low * b_high + (first & 0xFFFFu);
    return uvec2(a * b, a_high * b_high + (first >> 16) + (second >> 16));
#endif
}

uvec2 wide_multiply(uvec2 a, uvec2 b) {
    return wide_product(a.x, b.x) + uvec2(0u, a.x * b.y + a.y * b.x);
}

// Shifts take counts from 0 to 63. Bits cross between the words in two steps, because GLSL
// leaves a shift by 32 undefined.
uvec2 wide_shift_left(uvec2 a, int count) {
    int n = count & 31;
    uvec2 moved = uvec2(a.x << n, (a.y << n) | ((a.x >> 1) >> (31 - n)));
    return count < 32 ? moved : uvec2(0u, moved.x);
}

uvec2 wide_shift_right(uvec2 a, int count) {
    int n = count & 31;
    uvec2 moved = uvec2((a.x >> n) | ((a.y << 1) << (31 - n)), a.y >> n);
    return count < 32 ? moved : uvec2(moved.y, 0u);
}

// The quotient in xy and the remainder in zw. Both are 0 for a divisor of 0.
uvec4 wide_divide(uvec2 a, uvec2 b) {
    if (b == uvec2(0u)) return uvec4(0u);
    if ((a.y | b.y) == 0u) return uvec4(a.x / max(b.x, 1u), 0u, a.x % max(b.x, 1u), 0u);
    // Long division: the dividend's bits leave `a` at the top as the quotient's enter below.
    uvec2 rest = uvec2(0u);
    for (int i = 0; i < 64; i++) {
        rest = wide_shift_left(rest, 1) | uvec2(a.y >> 31, 0u);
        a = wide_shift_left(a, 1);
        if (!wide_is_less(rest, b)) {
            rest = wide_subtract(rest, b);
            a.x |= 1u;
        }
    }
    return uvec4(a, rest);
}
