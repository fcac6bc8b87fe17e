// For 64-bit types, of which a texel holds too few for the tiled kernels.
{{ T }} compute(int index) {
    int line = index / b_shape[2], column = index - line * b_shape[2];
    int batch = line / a_shape[1], row = line - batch * a_shape[1];
    {{ T }} sum = {{ T }}(0);
    for (int k = 0; k < a_shape[2]; k++) {
        sum = add(sum, multiply(get_a(batch, row, k), get_b(batch, k, column)));
    }
    return sum;
}
