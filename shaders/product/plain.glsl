{# One texel of the product for each invocation: all that a fragment shader can write. #}
{% include "elementwise/epilogue" %}

{{ T4 }} compute(int output_row, int output_quad) {
    // A batch moves down the output's rows, or (a convolution's group) along its quads.
    int batch = batch_quads > 0 ? output_quad / batch_quads : output_row / batch_rows;
    int quad = output_quad - batch * batch_quads;
    Row row = find_row(batch, output_row - batch * batch_rows);
    {{ V }} sums = {{ V }}(0);
    for (int k = 0; k < depth_quads; k++) {
        Depth depth = find_depth(k);
        {{ V }} a = load_a(row, depth);
{% for lane in range(4) %}
        sums += a[{{ lane }}] * load_b(batch, depth, {{ lane }}, quad);
{% endfor %}
    }
    return finish(sums, output_row, output_quad);
}
