{# As staged.glsl, but the products are made in half floats, two neighbours along the sum at a time.
   (One value times two would leave half of an NVIDIA GPU's units idle.) The partial sums move into
   float32 every PART quads. A place in shared memory holds four such twos: of A from two quads that
   lie half a step apart, and of B one for each of four columns. #}
{% import "product/tiles" as tiles %}
{% include "elementwise/epilogue" %}
{{ tiles.declarations(tiling, V, T4, shared=false) }}
{% set pairs = tiling.step // 2 %}
{% set a_shares = range(0, tiling.tile_rows * pairs, tiling.threads) %}
{% set b_shares = range(0, 2 * tiling.step * tiling.tile_quads, tiling.threads) %}
const int STEP = {{ tiling.step }}, PAIRS = STEP / 2, PART = {{ part }};
// A lies in `scratch` as [PAIRS][TILE_ROWS + 2], and B after it as [2 * STEP][TILE_QUADS].
const int A_STRIDE = TILE_ROWS + 2, B_START = PAIRS * A_STRIDE;
shared uvec4 scratch[B_START + 2 * STEP * TILE_QUADS];

uvec4 in_twos(vec4 first, vec4 second) {
    return uvec4({% for lane in "xyzw" %}packHalf2x16(vec2(first.{{ lane }}, second.{{ lane }})){{ ", " if not loop.last }}{% endfor %});
}

// For a sum that has left the range of half floats on its way.
vec4 in_float32(int batch, int row_number, int quad) {
    Row row = find_row(batch, min(row_number, rows - 1));
    vec4 sums = vec4(0);
    for (int k = 0; k < depth_quads; k++) {
        Depth depth = find_depth(k);
        vec4 a = load_a(row, depth);
{% for lane in range(4) %}
        sums += a[{{ lane }}] * load_b(batch, depth, {{ lane }}, min(quad, quads - 1));
{% endfor %}
    }
    return sums;
}

{% from "product/staging" import fetch_a, or_zero, within with context %}

{% macro fetch(first) %}
  {% for half in range(2) %}
        a_place{{ half }} = find_depth({{ within("%s + a_pair + %d * PAIRS" % (first, half)) }});
    {% for share in a_shares %}
        next_a{{ loop.index0 }}_{{ half }} = {{ fetch_a }}(row{{ loop.index0 }}, a_place{{ half }});
    {% endfor %}
  {% endfor %}
  {% for share in b_shares %}
        {
            int line = b_line + {{ share // tiling.tile_quads }}, lane = 2 * (line & 1);
            Depth depth = find_depth({{ within(first ~ " + (line >> 1)") }});
            next_b{{ loop.index0 }}_0 = load_b(batch, depth, lane, b_quad);
            next_b{{ loop.index0 }}_1 = load_b(batch, depth, lane + 1, b_quad);
        }
  {% endfor %}
{% endmacro %}

void compute(int group) {
{{ tiles.begin(tiling, V) }}
    int a_line = int(id / uint(PAIRS)), a_pair = int(id % uint(PAIRS));
    int b_line = int(id / uint(TILE_QUADS));
    int b_quad = min(first_quad + int(id % uint(TILE_QUADS)), quads - 1);
{% for share in a_shares %}
    Row row{{ loop.index0 }} = find_row(batch, min(first_row + a_line + {{ share // pairs }}, rows - 1));
    vec4 next_a{{ loop.index0 }}_0, next_a{{ loop.index0 }}_1;
{% endfor %}
{% for share in b_shares %}
    vec4 next_b{{ loop.index0 }}_0, next_b{{ loop.index0 }}_1;
{% endfor %}
    Depth a_place0, a_place1;
{{ fetch("0") }}
    for (int start = 0; start < depth_quads; start += PART) {
{% for i in range(tiling.rows) %}
        f16vec2 {% for column in range(4 * tiling.quads) %}part{{ i }}_{{ column }} = f16vec2(0.0){{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}
        for (int first = start; first < min(start + PART, depth_quads); first += STEP) {
            vec4 v0, v1;
{% for share in a_shares %}
  {% set n = loop.index0 %}
  {% for half in range(2) %}
            v{{ half }} = {{ or_zero("next_a%d_%d" % (n, half), "first + a_pair + %d * PAIRS" % half, "row%d, a_place%d" % (n, half)) }};
  {% endfor %}
            scratch[a_pair * A_STRIDE + a_line + {{ share // pairs }}] = in_twos(vec4(v0.xz, v1.xz), vec4(v0.yw, v1.yw));
{% endfor %}
{% for share in b_shares %}
  {% set n = loop.index0 %}
  {% for half in range(2) %}
            v{{ half }} = {{ or_zero("next_b%d_%d" % (n, half), "first + ((b_line + %d) >> 1)" % (share // tiling.tile_quads)) }};
  {% endfor %}
            scratch[B_START + int(id) + {{ share }}] = in_twos(v0, v1);
{% endfor %}
            barrier();
            int ahead = first + STEP < depth_quads ? first + STEP : first;
{{ fetch("ahead") }}
{% for pair in range(pairs) %}
            {
                uvec4 b;
  {% for i in range(tiling.rows) %}
                uvec4 a{{ i }} = scratch[{{ pair }} * A_STRIDE + y + {{ i }} * DOWN];
  {% endfor %}
  {% for two in range(4) %}
    {% for j in range(tiling.quads) %}
                b = scratch[B_START + {{ 2 * (pair + two // 2 * pairs) + two % 2 }} * TILE_QUADS + x + {{ j }} * ACROSS];
      {% for i in range(tiling.rows) %}
                {% for lane in range(4) %}part{{ i }}_{{ 4 * j + lane }} += unpackFloat2x16(a{{ i }}[{{ two }}]) * unpackFloat2x16(b[{{ lane }}]); {% endfor %}

      {% endfor %}
    {% endfor %}
  {% endfor %}
            }
{% endfor %}
            barrier();
        }
{% for i in range(tiling.rows) %}
  {% for j in range(tiling.quads) %}
        sum{{ i }}_{{ j }} += vec4({% for column in range(4 * j, 4 * j + 4) %}part{{ i }}_{{ column }}.x + part{{ i }}_{{ column }}.y{{ ", " if not loop.last }}{% endfor %});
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
{{ tiles.end(tiling, V, T4, rolled=true) }}}
