{# For each matrix, the row whose first entry is largest. A NaN wins, so that it shows. #}
int compute(int matrix) {
    int best = 0;
    {{ x.type }} largest = abs(get_x(matrix, 0, 0));
    for (int row = 1; row < x_shape[1]; row++) {
        {{ x.type }} entry = abs(get_x(matrix, row, 0));
        if (entry > largest || is_nan(entry)) {
            best = row;
            largest = entry;
        }
    }
    return best;
}
