{# The work group stages STEP quads of the sum at a time in shared memory. Each thread fetches its
   share of the next stage into registers before it multiplies, which hides the fetch's latency. #}
{% import "product/tiles" as tiles %}
{% include "elementwise/epilogue" %}
{{ tiles.declarations(tiling, V, T4) }}
{# Quantised weights are fetched as runs of four lines, and expanded only once they have come. #}
{% set by_runs = format is defined and format %}
{% set a_count, b_count = tiling.tile_rows * tiling.step, (1 if by_runs else 4) * tiling.step * tiling.tile_quads %}
{% set a_shares, b_shares = range(0, a_count, tiling.threads), range(0, b_count, tiling.threads) %}
const int STEP = {{ tiling.step }};
// A lies in `scratch` as [TILE_ROWS][A_STRIDE], and B after it as [4 * STEP][TILE_QUADS].
const int A_STRIDE = {{ tiling.row_stride }}, B_START = TILE_ROWS * A_STRIDE;
const int STAGE_SIZE = B_START + 4 * STEP * TILE_QUADS;

{% from "product/staging" import fetch_a, only_within, or_zero, within with context %}


{% macro fetch(first) %}
        a_place = find_depth({{ within(first ~ " + a_depth") }});
  {% for share in a_shares %}
        {{ only_within(tiling.threads, share, a_count) }}next_a{{ loop.index0 }} = {{ fetch_a }}(row{{ loop.index0 }}, a_place);
  {% endfor %}
  {% for share in b_shares %}
    {% set line = "(b_line + %d)" % (share // tiling.tile_quads) %}
    {% if by_runs %}
        {{ only_within(tiling.threads, share, b_count) }}next_b{{ loop.index0 }} = fetch_b(min({{ first }} + {{ line }}, depth_quads - 1), b_quad);
    {% else %}
        {{ only_within(tiling.threads, share, b_count) }}next_b{{ loop.index0 }} = load_b(batch, find_depth({{ within("%s + (%s >> 2)" % (first, line)) }}), {{ line }} & 3, b_quad);
    {% endif %}
  {% endfor %}
{% endmacro %}

void compute(int group) {
{{ tiles.begin(tiling, V) }}
    int a_line = int(id / uint(STEP)), a_depth = int(id % uint(STEP));
    int b_line = int(id / uint(TILE_QUADS));
    int b_quad = min(first_quad + int(id % uint(TILE_QUADS)), quads - 1);
{% for share in a_shares %}
    Row row{{ loop.index0 }} = find_row(batch, min(first_row + a_line + {{ share // tiling.step }}, rows - 1));
    {{ V }} next_a{{ loop.index0 }} = {{ V }}(0);
{% endfor %}
{% for share in b_shares %}
    {{ "Run" if by_runs else V }} next_b{{ loop.index0 }}{{ "" if by_runs else " = %s(0)" % V }};
{% endfor %}
    Depth a_place;
{{ fetch("0") }}
    int stage = 0;
    for (int first = 0; first < depth_quads; first += STEP) {
{% for share in a_shares %}
        {{ only_within(tiling.threads, share, a_count) }}scratch[stage + (a_line + {{ share // tiling.step }}) * A_STRIDE + a_depth] = {{ or_zero("next_a%d" % loop.index0, "first + a_depth", "row%d, a_place" % loop.index0) }};
{% endfor %}
{% for share in b_shares %}
  {% set name = "next_b%d" % loop.index0 %}
  {% if by_runs %}
        {{ only_within(tiling.threads, share, b_count) }}{
            int place = stage + B_START + int(id) + 3 * b_line * TILE_QUADS + {{ 4 * share }};
    {% for lane in range(4) %}
            scratch[place + {{ lane }} * TILE_QUADS] = unscaled({{ name }}, {{ lane }}) * scale_of({{ name }});
    {% endfor %}
        }
  {% else %}
        {{ only_within(tiling.threads, share, b_count) }}scratch[stage + B_START + int(id) + {{ share }}] = {{ or_zero(name, "first + ((b_line + %d) >> 2)" % (share // tiling.tile_quads)) }};
  {% endif %}
{% endfor %}
        barrier();
        // The last round fetches its own stage again, which is cheaper than testing each fetch.
        int ahead = first + STEP < depth_quads ? first + STEP : first;
{{ fetch("ahead") }}
{% for offset in range(0, tiling.step, tiling.slices) %}
        {
            int k = {{ offset }} + slice;
            {{ V }} b;
  {% for i in range(tiling.rows) %}
            {{ V }} a{{ i }} = scratch[stage + (y + {{ i }} * DOWN) * A_STRIDE + k];
  {% endfor %}
  {% for lane in range(lanes) %}
    {% for j in range(tiling.quads) %}
            b = scratch[stage + B_START + (4 * k + {{ lane }}) * TILE_QUADS + x + {{ j }} * ACROSS];
{{ tiles.accumulate(tiling, lane, j) }}{% endfor %}
  {% endfor %}
        }
{% endfor %}
{% if tiling.stages == 2 %}
        // The next stage goes to the other half, so slower threads may go on reading this one.
        stage = STAGE_SIZE - stage;
{% else %}
        barrier();
{% endif %}
    }
{% if tiling.stages == 2 and tiling.slices > 1 %}
    barrier();
{% endif %}
{{ tiles.end(tiling, V, T4, rolled) }}}
