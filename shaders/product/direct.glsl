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
{% for lane in range(lanes) %}
  {% for j in range(tiling.quads) %}
        {
            {{ V }} b = load_b(batch, depth, {{ lane }}, quad{{ j }});
{{ tiles.accumulate(tiling, lane, j) }}        }
  {% endfor %}
{% endfor %}
    }
{{ tiles.end(tiling, V, T4) }}}
