// The last update whose target is this row, or -1.
int compute(int row) {
    int last = -1;
    for (int update = 0; update < targets_shape[0]; update++) {
        last = get_targets(update) == row ? update : last;
    }
    return last;
}
