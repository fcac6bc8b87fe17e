{# softmax(scale * Q K' + mask) V without writing the scores out. A work group takes QUERIES
   queries of one head through all the keys, KEYS at a time, keeping a running maximum and sum.
   Eight threads share a query: each scores four keys, then sums its own quads of the output. #}
{% set output_quads = range((value_quads + 7) // 8) %}
{% set threads = 8 * group_queries %}
{% set staged = [("k", head_quads), ("v", value_quads)] %}
const int QUERIES = {{ group_queries }}, KEYS = 32;
const int HEAD_QUADS = {{ head_quads }}, VALUE_QUADS = {{ value_quads }};
layout(local_size_x = {{ threads }}) in;

// Odd strides avoid bank conflicts.
shared vec4 q_tile[QUERIES][HEAD_QUADS | 1];
shared vec4 k_tile[KEYS][HEAD_QUADS | 1];
shared vec4 v_tile[KEYS][VALUE_QUADS | 1];
shared vec4 weights[QUERIES][KEYS / 4 + 1];
shared float peaks[QUERIES][8];

// Neighbouring threads score keys four apart, which this puts in neighbouring rows.
int tile_row(int key) { return (key & 3) * (KEYS / 4) + (key >> 2); }

float add_products(float sum, vec4 a, vec4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

{# Each thread's share of the next keys and values waits in registers. #}
{% macro fetch(first) %}
  {% for name, width in staged %}
    {% for share in range(0, 32 * width, threads) %}
        {
            int key = {{ first }} + (id + {{ share }}) / {{ width }}, quad = (id + {{ share }}) % {{ width }};
            next_{{ name }}{{ loop.index0 }} = key < keys ? get4_{{ name }}(batch, head, key, quad) : vec4(0);
        }
    {% endfor %}
  {% endfor %}
{% endmacro %}

void compute(int group) {
    int heads = q_shape[1], queries = q_shape[2], keys = k_shape[2];
    int tiles = (queries + QUERIES - 1) / QUERIES, matrix = group / tiles;
    int first_query = (group - matrix * tiles) * QUERIES;
    int batch = matrix / heads, head = matrix - batch * heads;
    // Threads zigzag between pairs of queries, as in product/tiles.glsl.
    int id = int(gl_LocalInvocationID.x), x = (id >> 1) & 7, y = (id & 1) + 2 * (id >> 4);
    int query = first_query + y;

{% for name, width in staged %}
  {% for share in range(0, 32 * width, threads) %}
    vec4 next_{{ name }}{{ loop.index0 }};
  {% endfor %}
{% endfor %}
{{ fetch(0) }}
{% for first in range(0, head_quads, 8) %}
    if (x + {{ first }} < HEAD_QUADS) q_tile[y][x + {{ first }}] = get4_q(batch, head, min(query, queries - 1), x + {{ first }});
{% endfor %}
    float peak = -INFINITY, total = 0.0;
{% for j in output_quads %}
    vec4 sum{{ j }} = vec4(0);
{% endfor %}

    for (int first = 0; first < keys; first += KEYS) {
{% for name, width in staged %}
  {% for share in range(0, 32 * width, threads) %}
        if (id + {{ share }} < KEYS * {{ width }}) {
            {{ name }}_tile[tile_row((id + {{ share }}) / {{ width }})][(id + {{ share }}) % {{ width }}] = next_{{ name }}{{ loop.index0 }};
        }
  {% endfor %}
{% endfor %}
        barrier();
        if (first + KEYS < keys) {
{{ fetch("first + KEYS") }}        }

{% if "mask" in inputs %}
        vec4 mask = get4_mask(batch, head, min(query, queries - 1), min(first / 4 + x, (keys - 1) >> 2));
{% endif %}
        vec4 scores = vec4(0);
        for (int quad = 0; quad < HEAD_QUADS; quad++) {
            vec4 q = q_tile[y][quad];
{% for lane in range(4) %}
            scores[{{ lane }}] = add_products(scores[{{ lane }}], q, k_tile[{{ 8 * lane }} + x][quad]);
{% endfor %}
        }
        scores = scores * scale{% if "mask" in inputs %} + mask{% endif %};
        bvec4 exists = lessThan(ivec4(0, 1, 2, 3), ivec4(keys - first - 4 * x));
        scores = mix(vec4(-INFINITY), scores, exists);
        peaks[y][x] = max(max(scores.x, scores.y), max(scores.z, scores.w));
        barrier();

        float old_peak = peak;
        for (int other = 0; other < 8; other++) peak = max(peak, peaks[y][other]);
        // While every key so far is masked, -inf - -inf would be NaN.
        float shift = max(peak, -3.4028235e38);
        precise float drop = old_peak - shift;
        precise vec4 shifted = scores - shift;
        weights[y][x] = exp(shifted);
        float decay = exp(drop);
        total *= decay;
{% for j in output_quads %}
        sum{{ j }} *= decay;
{% endfor %}
        barrier();

        for (int n = 0; n < KEYS / 4; n++) {
            vec4 weight = weights[y][n];
            total += (weight.x + weight.y) + (weight.z + weight.w);
{% for j in output_quads %}
  {% for lane in range(4) %}
            sum{{ j }} += weight[{{ lane }}] * v_tile[{{ 8 * lane }} + n][min(x + {{ 8 * j }}, VALUE_QUADS - 1)];
  {% endfor %}
{% endfor %}
        }
        barrier();
    }

    // The output is [batch, query, head, value], as the next product wants it.
    int row = (batch * queries + query) * heads + head;
    bool undefined = is_nan(total) || total == 0.0;
{% for j in output_quads %}
    if (query < queries && x + {{ 8 * j }} < VALUE_QUADS) {
        store(row * VALUE_QUADS + x + {{ 8 * j }}, undefined ? vec4({{ "0" if zero_masked_rows else "NAN" }}) : sum{{ j }} / total);
    }
{% endfor %}
}
