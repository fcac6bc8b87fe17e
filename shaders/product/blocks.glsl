{# Each fragment sums a block of four rows by one quad, a row for each render target. That takes
   8 fetches for 64 products, where one target takes 20. join_blocks.glsl interleaves the rows. #}
void compute(int line, int quad, out {{ V }} sums[4]) {
    int batch = line / tiles_down, first_row = 4 * (line - batch * tiles_down);
{% for i in range(4) %}
    Row row{{ i }} = find_row(batch, min(first_row + {{ i }}, rows - 1));
    sums[{{ i }}] = {{ V }}(0);
{% endfor %}
    for (int k = 0; k < depth_quads; k++) {
        Depth depth = find_depth(k);
{% for lane in range(lanes) %}
        {{ V }} b{{ lane }} = load_b(batch, depth, {{ lane }}, quad);
{% endfor %}
        {{ V }} a;
{% for i in range(4) %}
        a = load_a(row{{ i }}, depth);
        sums[{{ i }}] += {% for lane in range(lanes) %}a[{{ lane }}] * b{{ lane }}{{ ";" if loop.last else " + " }}{% endfor %}

{% endfor %}
    }
}
