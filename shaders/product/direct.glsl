{# Each thread fetches its own operands and keeps a block of sums in registers. #}
{% import "product/tiles" as tiles %}
{% include "elementwise/epilogue" %}
{{ tiles.declarations(tiling, V, T4) }}

void compute(int group) {
{{ tiles.begin(tiling, V) }}
    // Threads past the edge repeat the last row or quad, and `store_at` drops their sums.
{% for i in range(tiling.rows) %}
    Row row{{ i }} = find_row(batch, min(first_row + y + {{ i }} * DOWN, rows - 1));
{% endfor %}
{% for j in range(tiling.quads) %}
    int quad{{ j }} = min(first_quad + x + {{ j }} * ACROSS, quads - 1);
{% endfor %}

    for (int k = slice; k < depth_quads; k += SLICES) {
        Depth depth = find_depth(k);
{% for i in range(tiling.rows) %}
        {{ V }} a{{ i }} = load_a(row{{ i }}, depth);
{% endfor %}
        // Each sum takes all its products in a row: a CPU has too few registers to keep it between them.
{% for j in range(tiling.quads) %}
        {
  {% for lane in range(lanes) %}
            {{ V }} b{{ lane }} = load_b(batch, depth, {{ lane }}, quad{{ j }});
  {% endfor %}
  {% for i in range(tiling.rows) %}
    {% for lane in range(lanes) %}
            sum{{ i }}_{{ j }} += a{{ i }}[{{ lane }}] * b{{ lane }};
    {% endfor %}
  {% endfor %}
        }
{% endfor %}
    }
{{ tiles.end(tiling, V, T4, rolled) }}}
