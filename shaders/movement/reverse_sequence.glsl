// x is (batch, time, rest).
{{ T }} compute(int at[RANK]) {
    int steps = clamp(to_index(get_lengths(at[0])), 0, x_shape[1]);
    return get_x(at[0], at[1] < steps ? steps - 1 - at[1] : at[1], at[2]);
}
