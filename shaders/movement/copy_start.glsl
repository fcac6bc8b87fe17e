// The texels of x before the end of their batch entry's tokens, and then zeros.
{{ T4 }} compute(int row, int quad) {
    return quad < ends[quad / entry_texels % ends.length()] ? get4_x(quad) : {{ T4 }}(0);
}
