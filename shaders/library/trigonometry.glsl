// Trigonometry to a few units in the last place, for any argument. The built-ins bound only their
// absolute error, and only near 0. Polynomials are Chebyshev fits up to pi/4 (atan: tan(pi/8)).

// 2/pi, with the binary point after the second word.
const uint TWO_OVER_PI[40] = uint[40](
    0x00000000u, 0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u,
    0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu, 0xDEBBC561u,
    0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu, 0x09D1921Cu, 0xFE1DEB1Cu,
    0xB129A73Eu, 0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u,
    0x3991D639u, 0x835339F4u, 0x9C845F8Bu, 0xBDF9283Bu, 0x1FF897FFu,
    0xDE05980Fu, 0xEF2F118Bu, 0x5A0A6D1Fu, 0x6D367ECFu, 0x27CB09B7u,
    0x4F463F66u, 0x9E5FEA2Du, 0x7527BAC7u, 0xEBE5F17Bu, 0x3D0739F7u,
    0x8A5292EAu, 0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u, 0xFC7B6BABu
);

// Divides significand * 2^exponent by pi/2 (Payne and Hanek). The leading bits of 2/pi only add
// whole turns, so it multiplies by the `words` words that follow them. Returns the distance from
// the nearest quadrant in units of 2^-126 quadrants, highest word first.
uvec4 quadrant_offset(uvec2 significand, int exponent, int words,
                      out int quadrant, out bool short_of) {
    int first_bit = max(exponent + 62, 0);
    int first = first_bit >> 5, shift = first_bit & 31;
    uvec4 product = uvec4(0u);
    uvec2 carry = uvec2(0u);
    for (int i = words - 1; i >= 0; i--) {
        uvec2 pair = uvec2(TWO_OVER_PI[first + i + 1], TWO_OVER_PI[first + i]);
        uint word = wide_shift_left(pair, shift).y;
        uvec2 low = wide_add(wide_product(significand.x, word), uvec2(carry.x, 0u));
        carry = wide_add(wide_product(significand.y, word), uvec2(carry.y, 0u));
        carry = wide_add(carry, uvec2(low.y, 0u));
        product = uvec4(low.x, product.xyz);
    }
    quadrant = int((product.x + 0x20000000u) >> 30);
    short_of = (product.x & 0x20000000u) != 0u;
    product = short_of ? ~product : product;
    return uvec4(product.x & 0x1FFFFFFFu, product.yzw);
}

// x = result + quadrant * pi/2, modulo whole turns, for x >= 0
float reduce_angle(float x, out int quadrant) {
    if (x < 100.0) {
        // pi/2 in three parts, of which the first two multiply exactly.
        float whole = roundEven(x * 0.63661977);
        quadrant = int(whole);
        float r = fenced(fenced(x - whole * 1.5707931518554688) - whole * 3.1749368645250797e-6);
        return r - whole * 2.563344e-12;
    }
    int exponent;
    bool short_of;
    uint significand = significand_of(x, exponent);
    vec4 offset = vec4(quadrant_offset(uvec2(significand, 0u), exponent, 3, quadrant, short_of));
    return with_minus(short_of, (offset.x + offset.y / 4294967296.0) * (PI / 2147483648.0));
}

float sin_near_zero(float r) {
    float z = r * r;
    float p = -0.0001958783;
    p = p * z + 0.008332748;
    p = p * z - 0.16666664;
    return r + r * z * p;
}

float cos_near_zero(float r) {
    float z = r * r;
    float p = 2.4463707e-5;
    p = p * z - 0.0013887589;
    p = p * z + 0.04166665;
    p = p * z - 0.5;
    return 1.0 + z * p;
}

// sin(r + quadrant * pi/2)
float sin_in_quadrant(float r, int quadrant) {
    float result = (quadrant & 1) == 0 ? sin_near_zero(r) : cos_near_zero(r);
    return (quadrant & 2) == 0 ? result : -result;
}

// The result of a periodic, odd function at x, given its value at |x|.
float periodic_result(float x, float result) {
    return is_finite(x) ? with_minus(has_minus(x) != (result < 0.0), result) : NAN;
}

float sin_of(float x) {
    int quadrant;
    float r = reduce_angle(abs(x), quadrant);
    return periodic_result(x, sin_in_quadrant(r, quadrant));
}

float cos_of(float x) {
    int quadrant;
    float r = reduce_angle(abs(x), quadrant);
    return is_finite(x) ? sin_in_quadrant(r, quadrant + 1) : NAN;
}

float tan_of(float x) {
    int quadrant;
    float r = reduce_angle(abs(x), quadrant);
    return periodic_result(x, sin_in_quadrant(r, quadrant) / sin_in_quadrant(r, quadrant + 1));
}

// The angle of the point (x, y), where neither is negative.
float angle_of(float x, float y) {
    // Measure from the nearest of 0, pi/4 and pi/2, so that |t| <= tan(pi/8).
    int octant = int(y > 0.41421356 * x) + int(y > 2.41421356 * x);
    float t = (octant == 0 ? y : octant == 1 ? y - x : -x)
            / (octant == 0 ? x : octant == 1 ? y + x : y);
    float z = t * t;
    float p = -0.06451597;
    p = p * z + 0.107436314;
    p = p * z - 0.14263946;
    p = p * z + 0.1999954;
    p = p * z - 0.3333333;
    return float(octant) * (0.25 * PI) + (t + t * z * p);
}

// sqrt(1 - x^2), without cancelling near |x| = 1
float other_side(float x) { return sqrt(fenced(1.0 - x) * fenced(1.0 + x)); }

float atan_of(float x) { return odd_result(x, angle_of(1.0, min(abs(x), 1e30))); }

float asin_of(float x) {
    return abs(x) > 1.0 ? NAN : odd_result(x, angle_of(other_side(x), abs(x)));
}

float acos_of(float x) {
    float angle = angle_of(abs(x), other_side(x));
    return is_nan(x) || abs(x) > 1.0 ? NAN : x < 0.0 ? PI - angle : angle;
}
