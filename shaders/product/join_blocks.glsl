{# Puts the four render targets of blocks.glsl together, and finishes the sums. #}
{% include "elementwise/epilogue" %}
{% include "product/batches" %}

{{ T4 }} compute(int output_row, int output_quad) {
    int batch = batch_at(output_row, output_quad);
    int row = output_row - batch * batch_rows, quad = output_quad - batch * batch_quads;
    int line = batch * tiles_down + (row >> 2);
    {{ V }} sums = (row & 2) == 0
        ? ((row & 1) == 0 ? get4_sums0(line, quad) : get4_sums1(line, quad))
        : ((row & 1) == 0 ? get4_sums2(line, quad) : get4_sums3(line, quad));
    return finish(sums, output_row, output_quad);
}
