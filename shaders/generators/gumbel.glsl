// With this noise added, each class is the largest with its probability under a softmax.
// The output is (batch, sample, class).
{{ T }} compute(int index) {
    uint bits = random_bits(uvec2(get_seed(0), get_seed(1)), uint(index));
    // An odd multiple of 2^-24, so never 0 or 1.
    float noise = -log_of(-log_of(unit_fraction(bits | 0x100u)));
    return get_logits(index) + {{ T }}(noise);
}
