// All of x, and then zeros.
{{ T4 }} compute(int row, int quad) { return 4 * quad < x_shape[0] ? get4_x(quad) : {{ T4 }}(0); }
