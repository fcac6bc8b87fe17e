// The narrow float types, to and from their bits. Encoding rounds to nearest even and does not
// saturate, unless the type has neither infinity nor NaN. Every bit pattern survives a round
// trip, so NaN and denormal float32 values never pass through float arithmetic here.

// How a type spends its special codes.
const int SPECIALS_IEEE = 0;  // the top exponent holds infinity and NaN
const int SPECIALS_FN = 1;    // all ones is NaN
const int SPECIALS_FNUZ = 2;  // what would be -0 is NaN, and the bias is one higher
const int SPECIALS_NONE = 3;

int narrow_bias(int exponent_bits, int specials) {
    return (1 << (exponent_bits - 1)) - int(specials != SPECIALS_FNUZ);
}

// bits / 2^count, rounded to nearest even.
uint shift_right_rounded(uint bits, int count) {
    return (bits + (1u << (count - 1)) - 1u + ((bits >> count) & 1u)) >> count;
}

// The leading bits of a NaN's payload. Were they all 0, the code would mean infinity.
uint nan_payload(uint bits, int mantissa_bits) {
    uint payload = (bits & 0x007FFFFFu) >> (23 - mantissa_bits);
    return payload == 0u ? 1u << (mantissa_bits - 1) : payload;
}

float decode_narrow(uint bits, int exponent_bits, int mantissa_bits, int specials) {
    int bias = narrow_bias(exponent_bits, specials), width = exponent_bits + mantissa_bits;
    uint all_ones = (1u << width) - 1u, first_normal = 1u << mantissa_bits;
    uint code = bits & all_ones, minus = (bits >> width) << 31;
    uint aligned = code << (23 - mantissa_bits);
    float smallest = intBitsToFloat((128 - bias - mantissa_bits) << 23);
    uint result = code < first_normal ? floatBitsToUint(float(int(code)) * smallest)
                                      : aligned + uint((127 - bias) << 23);
    if (specials == SPECIALS_IEEE && code > all_ones - first_normal) result = aligned | 0x7F800000u;
    if (specials == SPECIALS_FN && code == all_ones) result = 0x7FC00000u;
    if (specials == SPECIALS_FNUZ && code == 0u && minus != 0u) result = 0x7FC00000u;
    return uintBitsToFloat(minus | result);
}

uint encode_narrow(float value, int exponent_bits, int mantissa_bits, int specials) {
    int bias = narrow_bias(exponent_bits, specials), width = exponent_bits + mantissa_bits;
    uint all_ones = (1u << width) - 1u, sign_code = 1u << width;
    uint bits = magnitude_bits(value), minus = has_minus(value) ? sign_code : 0u;
    float per_smallest = intBitsToFloat((126 + bias + mantissa_bits) << 23);
    uint code = bits < uint((128 - bias) << 23)
        ? uint(roundEven(uintBitsToFloat(bits) * per_smallest))
        : shift_right_rounded(bits - uint((127 - bias) << 23), 23 - mantissa_bits);
    if (specials == SPECIALS_IEEE) {
        uint infinite = sign_code - (1u << mantissa_bits);
        uint payload = is_nan(value) ? nan_payload(bits, mantissa_bits) : 0u;
        return minus | min(code, infinite) | payload;
    }
    if (specials == SPECIALS_FNUZ && code > all_ones) return sign_code;
    if (specials == SPECIALS_FNUZ && code == 0u) return 0u;
    // Having no NaN to give, ml_dtypes gives a zero of the other sign.
    if (specials == SPECIALS_NONE && is_nan(value)) return minus ^ sign_code;
    return minus | min(code, all_ones);
}

float decode_float16(uint bits) { return decode_narrow(bits, 5, 10, SPECIALS_IEEE); }
uint encode_float16(float value) { return encode_narrow(value, 5, 10, SPECIALS_IEEE); }

// For the inner loops of products. With the branches of decode_float16, SwiftShader's compiler
// runs out of memory there.
vec4 decode_halves(uvec4 bits) {
    uvec4 code = bits & 0x7FFFu, aligned = code << 13;
    vec4 value = uintBitsToFloat(aligned + (112u << 23));
    value = mix(value, vec4(ivec4(code)) * (1.0 / 16777216.0), lessThan(code, uvec4(0x400u)));
    value = mix(value, uintBitsToFloat(aligned | 0x7F800000u), greaterThan(code, uvec4(0x7BFFu)));
    return uintBitsToFloat(floatBitsToUint(value) | (bits >> 15) << 31);
}

float decode_float8_e4m3fn(uint bits) { return decode_narrow(bits, 4, 3, SPECIALS_FN); }
uint encode_float8_e4m3fn(float value) { return encode_narrow(value, 4, 3, SPECIALS_FN); }

float decode_float8_e4m3fnuz(uint bits) { return decode_narrow(bits, 4, 3, SPECIALS_FNUZ); }
uint encode_float8_e4m3fnuz(float value) { return encode_narrow(value, 4, 3, SPECIALS_FNUZ); }

float decode_float8_e5m2(uint bits) { return decode_narrow(bits, 5, 2, SPECIALS_IEEE); }
uint encode_float8_e5m2(float value) { return encode_narrow(value, 5, 2, SPECIALS_IEEE); }

float decode_float8_e5m2fnuz(uint bits) { return decode_narrow(bits, 5, 2, SPECIALS_FNUZ); }
uint encode_float8_e5m2fnuz(float value) { return encode_narrow(value, 5, 2, SPECIALS_FNUZ); }

float decode_float6_e2m3fn(uint bits) { return decode_narrow(bits, 2, 3, SPECIALS_NONE); }
uint encode_float6_e2m3fn(float value) { return encode_narrow(value, 2, 3, SPECIALS_NONE); }

float decode_float6_e3m2fn(uint bits) { return decode_narrow(bits, 3, 2, SPECIALS_NONE); }
uint encode_float6_e3m2fn(float value) { return encode_narrow(value, 3, 2, SPECIALS_NONE); }

float decode_float4_e2m1fn(uint bits) { return decode_narrow(bits, 2, 1, SPECIALS_NONE); }
uint encode_float4_e2m1fn(float value) { return encode_narrow(value, 2, 1, SPECIALS_NONE); }

// The last two types have float32's own exponent, so they are its leading bits.
float decode_bfloat16(uint bits) { return uintBitsToFloat(bits << 16); }
uint encode_bfloat16(float value) {
    uint bits = floatBitsToUint(value);
    return is_nan(value) ? (bits >> 16) | nan_payload(bits, 7) : shift_right_rounded(bits, 16);
}

// A bare exponent: no sign and no zero, and code 0 is 2^-127. Ties round up.
float decode_float8_e8m0fnu(uint bits) {
    uint code = bits & 0xFFu;
    return uintBitsToFloat((code << 23) | (code == 0u || code == 0xFFu ? 0x00400000u : 0u));
}
uint encode_float8_e8m0fnu(float value) {
    uint bits = floatBitsToUint(value);
    if (bits == 0u || bits >= 0x7F800000u) return 0xFFu;
    return bits < 0x00600000u ? 0u : (bits + 0x00400000u) >> 23;
}
