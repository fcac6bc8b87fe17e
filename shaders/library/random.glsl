// Random numbers as a pure function of a seed and a counter, so that threads share no state.

// Four rounds of Threefry, with the given rotations.
uvec2 threefry_rounds(uvec2 x, ivec4 rotations) {
    for (int i = 0; i < 4; i++) {
        x.x += x.y;
        x.y = ((x.y << rotations[i]) | (x.y >> (32 - rotations[i]))) ^ x.x;
    }
    return x;
}

// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
uvec2 random_words(uvec2 seed, uint counter) {
    const ivec4 first = ivec4(13, 15, 26, 6), second = ivec4(17, 29, 16, 24);
    uvec3 key = uvec3(seed, seed.x ^ seed.y ^ 0x1BD11BDAu);
    uvec2 x = uvec2(counter, 0u) + key.xy;
    x = threefry_rounds(x, first) + key.yz + uvec2(0u, 1u);
    x = threefry_rounds(x, second) + key.zx + uvec2(0u, 2u);
    x = threefry_rounds(x, first) + key.xy + uvec2(0u, 3u);
    x = threefry_rounds(x, second) + key.yz + uvec2(0u, 4u);
    return threefry_rounds(x, first) + key.zx + uvec2(0u, 5u);
}

uint random_bits(uvec2 seed, uint counter) { return random_words(seed, counter).x; }

// A multiple of 2^-24 in [0, 1).
float unit_fraction(uint bits) { return float(bits >> 8) * 5.9604644775390625e-8; }

float random_uniform(uvec2 seed, uint counter) { return unit_fraction(random_bits(seed, counter)); }

// Mean 0 and variance 1, by the Box-Muller transform.
float random_normal(uvec2 seed, uint counter) {
    uvec2 words = random_words(seed, counter);
    float radius = sqrt(-2.0 * log_of(1.0 - unit_fraction(words.x)));
    return radius * cos(2.0 * PI * (unit_fraction(words.y) - 0.5));
}
