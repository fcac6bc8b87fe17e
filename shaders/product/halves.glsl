{# As staged.glsl, but the products are made in half floats, two at a time. Their partial sums move
   into float32 every PART quads. Shared memory holds pairs of quads: of A two that lie half a step
   apart, and of B two that one thread needs. #}
{% import "product/tiles" as tiles %}
{% include "elementwise/epilogue" %}
{{ tiles.declarations(tiling, V, T4, shared=false) }}
{% set pairs, pairs_across = tiling.step // 2, tiling.tile_quads // 2 %}
{% set a_shares = range(0, tiling.tile_rows * pairs, tiling.threads) %}
{% set b_shares = range(0, 4 * tiling.step * pairs_across, tiling.threads) %}
const int STEP = {{ tiling.step }}, PAIRS = STEP / 2, PAIRS_ACROSS = TILE_QUADS / 2, PART = {{ part }};
// A lies in `scratch` as [PAIRS][TILE_ROWS + 2], and B after it as [4 * STEP][PAIRS_ACROSS].
const int A_STRIDE = TILE_ROWS + 2, B_START = PAIRS * A_STRIDE, STAGE_SIZE = B_START + 4 * STEP * PAIRS_ACROSS;
shared uvec4 scratch[2 * STAGE_SIZE];

uvec4 paired(vec4 a, vec4 b) { return uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw)); }

struct Pair { f16vec4 first, second; };

Pair pair_at(int place) {
    uvec4 bits = scratch[place];
    return Pair(f16vec4(unpackFloat2x16(bits.x), unpackFloat2x16(bits.y)), f16vec4(unpackFloat2x16(bits.z), unpackFloat2x16(bits.w)));
}

// For a sum that has left the range of half floats on its way.
vec4 in_float32(int batch, int row_number, int quad) {
    Row row = find_row(batch, min(row_number, rows - 1));
    vec4 sums = vec4(0);
    for (int k = 0; k < depth_quads; k++) {
        Depth depth = find_depth(k);
        vec4 a = load_a(row, depth);
{% for lane in range(lanes) %}
        sums += a[{{ lane }}] * load_b(batch, depth, {{ lane }}, min(quad, quads - 1));
{% endfor %}
    }
    return sums;
}

{% macro or_zero(k, value) -%}
  {% if whole_steps %}{{ value }}{% else %}{{ k }} < depth_quads ? {{ value }} : vec4(0){% endif %}
{%- endmacro %}

{% macro fetch(first) %}
  {% for half in range(2) %}
        {
            int k = {{ first }} + a_pair + {{ half }} * PAIRS;
            Depth depth = find_depth(k);
    {% for share in a_shares %}
            next_a{{ loop.index0 }}[{{ half }}] = {{ or_zero("k", "load_a(row%d, depth)" % loop.index0) }};
    {% endfor %}
        }
  {% endfor %}
  {% for share in b_shares %}
        {
            int line = b_line + {{ share // pairs_across }}, k = {{ first }} + (line >> 2);
            Depth depth = find_depth(k);
            next_b{{ loop.index0 }} = mat2x4({{ or_zero("k", "load_b(batch, depth, line & 3, b_quads.x)") }}, {{ or_zero("k", "load_b(batch, depth, line & 3, b_quads.y)") }});
        }
  {% endfor %}
{% endmacro %}

void compute(int group) {
{{ tiles.begin(tiling, V) }}
    int a_line = int(id / uint(PAIRS)), a_pair = int(id % uint(PAIRS));
    int b_line = int(id / uint(PAIRS_ACROSS)), b_pair = int(id % uint(PAIRS_ACROSS));
    ivec2 b_quads = min(first_quad + b_pair + b_pair / ACROSS * ACROSS + ivec2(0, ACROSS), quads - 1);
{% for share in a_shares %}
    Row row{{ loop.index0 }} = find_row(batch, min(first_row + a_line + {{ share // pairs }}, rows - 1));
    mat2x4 next_a{{ loop.index0 }};
{% endfor %}
{% for share in b_shares %}
    mat2x4 next_b{{ loop.index0 }};
{% endfor %}
{{ fetch(0) }}
    int stage = 0;
    for (int start = 0; start < depth_quads; start += PART) {
{% for i in range(tiling.rows) %}
        f16vec4 {% for j in range(tiling.quads) %}part{{ i }}_{{ j }} = f16vec4(0.0){{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}
        for (int first = start; first < min(start + PART, depth_quads); first += STEP) {
{% for share in a_shares %}
            scratch[stage + a_pair * A_STRIDE + a_line + {{ share // pairs }}] = paired(next_a{{ loop.index0 }}[0], next_a{{ loop.index0 }}[1]);
{% endfor %}
{% for share in b_shares %}
            scratch[stage + B_START + int(id) + {{ share }}] = paired(next_b{{ loop.index0 }}[0], next_b{{ loop.index0 }}[1]);
{% endfor %}
            barrier();
            int ahead = first + STEP < depth_quads ? first + STEP : first;
{{ fetch("ahead") }}
{% for pair in range(pairs) %}
            {
                Pair b;
  {% for i in range(tiling.rows) %}
                Pair a{{ i }} = pair_at(stage + {{ pair }} * A_STRIDE + y + {{ i }} * DOWN);
  {% endfor %}
  {% for side in ("first", "second") %}
    {% set k = pair + loop.index0 * pairs %}
    {% for lane in range(lanes) %}
      {% for j in range(0, tiling.quads, 2) %}
                b = pair_at(stage + B_START + {{ 4 * k + lane }} * PAIRS_ACROSS + x + {{ j // 2 }} * ACROSS);
        {% for i in range(tiling.rows) %}
                part{{ i }}_{{ j }} += a{{ i }}.{{ side }}[{{ lane }}] * b.first, part{{ i }}_{{ j + 1 }} += a{{ i }}.{{ side }}[{{ lane }}] * b.second;
        {% endfor %}
      {% endfor %}
    {% endfor %}
  {% endfor %}
            }
{% endfor %}
            stage = STAGE_SIZE - stage;
        }
{% for i in range(tiling.rows) %}
  {% for j in range(tiling.quads) %}
        sum{{ i }}_{{ j }} += vec4(part{{ i }}_{{ j }});
  {% endfor %}
{% endfor %}
    }

    vec4 all_sums = vec4(0){% for i in range(tiling.rows) %}{% for j in range(tiling.quads) %} + sum{{ i }}_{{ j }}{% endfor %}{% endfor %};
    if (!is_finite(dot(all_sums, vec4(1)))) {
        for (int n = 0; n < {{ tiling.rows * tiling.quads }}; n++) {
            int row = first_row + y + n / {{ tiling.quads }} * DOWN, quad = first_quad + x + n % {{ tiling.quads }} * ACROSS;
            store_at(batch, row, quad, finish(in_float32(batch, row, quad), operands_at(batch, row, quad)));
        }
        return;
    }
{{ tiles.end(tiling, V, T4, rolled) }}}
