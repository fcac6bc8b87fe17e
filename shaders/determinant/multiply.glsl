{# The product of the pivots so far. A swap of rows turns the sign. #}
{{ T }} compute(int matrix) {
    int top = get_pivots(matrix);
    return get_product(matrix) * get_x(matrix, top, 0) * (top == 0 ? 1.0 : -1.0);
}
