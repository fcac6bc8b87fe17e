// Batches follow each other down the output's rows; a convolution's groups, along its quads.
int batch_at(int output_row, int output_quad) {
    return batch_quads > 0 ? output_quad / batch_quads : output_row / batch_rows;
}
