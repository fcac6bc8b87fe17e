// Cast's rounding to float8_e8m0, which holds only the powers of two from 2^-127 to 2^127.
// `mode` is 0 for down, 1 for nearest with ties up, and 2 for up.
float round_to_power_of_two(float value, int mode, bool saturate) {
    uint bits = floatBitsToUint(value) & 0x7FFFFFFFu;
    uint exponent = (bits + (mode == 2 ? 0x7FFFFFu : mode == 1 ? 0x400000u : 0u)) >> 23;
    // 2^-127 is a denormal, to which anything smaller rounds.
    if (bits <= 0x400000u) exponent = 0u;
    if (bits > 0x7F800000u) exponent = 255u;
    else if (saturate) exponent = min(exponent, 254u);
    return decode_float8_e8m0fnu(min(exponent, 255u));
}
