// Between an element's row-major index and its position in a packed texture (textures/layouts.py
// draws the layouts). Positions that are only padding have the index -1.

int position_in_axis_layout(int index, int extent, int inner) {
    int line = index / inner, outer = line / extent;
    int padded = (extent + 3) & ~3;
    return (outer * inner + index - line * inner) * padded + line - outer * extent;
}

int index_in_axis_layout(int position, int extent, int inner) {
    int padded = (extent + 3) & ~3;
    int row = position / padded, along = position - row * padded, outer = row / inner;
    return along < extent ? (outer * extent + along) * inner + row - outer * inner : -1;
}

int position_in_2x2_layout(int index, int rows, int columns) {
    int line = index / columns, matrix = line / rows;
    int row = line - matrix * rows, column = index - line * columns;
    int block = (matrix * ((rows + 1) >> 1) + (row >> 1)) * ((columns + 1) >> 1) + (column >> 1);
    return 4 * block + 2 * (row & 1) + (column & 1);
}

int index_in_2x2_layout(int position, int rows, int columns) {
    int block = position >> 2, block_rows = (rows + 1) >> 1, block_columns = (columns + 1) >> 1;
    int line = block / block_columns, matrix = line / block_rows;
    int row = 2 * (line - matrix * block_rows) + ((position >> 1) & 1);
    int column = 2 * (block - line * block_columns) + (position & 1);
    return row < rows && column < columns ? (matrix * rows + row) * columns + column : -1;
}

// A float32 value as a half-float texture keeps it. A huge finite one stays finite, so that a
// softmax over a row masked with -3e38 gives no NaN.
float saturated_half(float value) {
    return is_finite(value) ? decode_float16(encode_float16(clamp(value, -65504.0, 65504.0))) : value;
}
