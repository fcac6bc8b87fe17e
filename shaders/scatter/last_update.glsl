// The last place at which the sorted `targets` name a row; -1 if they never do.
int compute(int row) {
    int low = 0, high = targets_shape[0];
    while (low < high) {
        int middle = low + ((high - low) >> 1);
        if (get_targets(middle) <= row) low = middle + 1;
        else high = middle;
    }
    return low > 0 && get_targets(max(low - 1, 0)) == row ? low - 1 : -1;
}
