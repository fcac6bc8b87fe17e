{# What is left of each matrix once its pivot row, swapped to the top, has cleared column 0. #}
{{ T }} compute(int at[RANK]) {
    int matrix = at[0], top = get_pivots(matrix), column = at[2] + 1;
    int row = at[1] + 1 == top ? 0 : at[1] + 1;
    {{ T }} pivot = get_x(matrix, top, 0);
    {{ T }} factor = is_zero(pivot) ? {{ T }}(0) : divide(get_x(matrix, row, 0), pivot);
    return get_x(matrix, row, column) - factor * get_x(matrix, top, column);
}
