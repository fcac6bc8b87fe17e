{# One texel of the product for each fragment, where the sums are too short for blocks to pay. #}
{% include "elementwise/epilogue" %}
{% include "product/batches" %}

{{ T4 }} compute(int output_row, int output_quad) {
    int batch = batch_at(output_row, output_quad);
    int quad = output_quad - batch * batch_quads;
    Row row = find_row(batch, output_row - batch * batch_rows);
    {{ V }} sums = {{ V }}(0);
    for (int k = 0; k < depth_quads; k++) {
        Depth depth = find_depth(k);
        {{ V }} a = load_a(row, depth);
{% for lane in range(lanes) %}
        sums += a[{{ lane }}] * load_b(batch, depth, {{ lane }}, quad);
{% endfor %}
    }
    return finish(sums, output_row, output_quad);
}
