{# softmax(scale * Q K' + mask) V without writing the scores out. A work group takes QUERIES
   queries of one head through all the keys, KEYS at a time, keeping a running maximum and sum.
   Eight threads share a query: each scores its own keys, then sums its own quads of the output. #}
{% set rows, key_quads = range(tiling.rows), range(tiling.key_quads) %}
{% set output_quads = range((value_quads + 7) // 8) %}
{% set key_shares = range(0, 32 * tiling.key_quads * head_quads, 128) %}
{% set value_shares = range(0, 32 * tiling.key_quads * value_quads, 128) %}
const int QUERIES = {{ 16 * tiling.rows }}, KEYS = {{ 32 * tiling.key_quads }};
const int HEAD_QUADS = {{ head_quads }}, VALUE_QUADS = {{ value_quads }};
layout(local_size_x = 128) in;

// Odd strides avoid bank conflicts.
shared vec4 query_tile[QUERIES][HEAD_QUADS | 1];
shared vec4 key_tile[KEYS][HEAD_QUADS | 1];
shared vec4 value_tile[KEYS][VALUE_QUADS];
shared vec4 weights[QUERIES][KEYS / 4 + 1];
shared float peaks[QUERIES][8];

float add_products(float sum, vec4 a, vec4 b) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
float largest(vec4 values) { return max(max(values.x, values.y), max(values.z, values.w)); }

{% macro fetch(first) %}
  {% for name, shares, width in [("k", key_shares, "HEAD_QUADS"), ("v", value_shares, "VALUE_QUADS")] %}
    {% for share in shares %}
        {
            int key = {{ first }} + (id + {{ share }}) / {{ width }};
            next_{{ name }}{{ loop.index0 }} = key < keys ? get4_{{ name }}(batch, head, key, (id + {{ share }}) % {{ width }}) : vec4(0);
        }
    {% endfor %}
  {% endfor %}
{% endmacro %}

void compute(int group) {
    int queries = q_shape[2], keys = k_shape[2], heads = q_shape[1];
    int tiles = (queries + QUERIES - 1) / QUERIES, matrix = group / tiles;
    int first_query = (group - matrix * tiles) * QUERIES, batch = matrix / heads, head = matrix - batch * heads;
    // Threads zigzag between pairs of queries, as in product/tiles.glsl.
    int id = int(gl_LocalInvocationID.x), x = (id >> 1) & 7, y = (id & 1) + 2 * (id >> 4);

{% for share in key_shares %}    vec4 next_k{{ loop.index0 }};
{% endfor %}
{% for share in value_shares %}    vec4 next_v{{ loop.index0 }};
{% endfor %}
{{ fetch(0) }}
{% for share in range(0, 16 * tiling.rows * head_quads, 128) %}
    if (id + {{ share }} < QUERIES * HEAD_QUADS) {
        int query = (id + {{ share }}) / HEAD_QUADS, quad = (id + {{ share }}) % HEAD_QUADS;
        query_tile[query][quad] = get4_q(batch, head, min(first_query + query, queries - 1), quad);
    }
{% endfor %}
{% for i in rows %}
    float peak{{ i }} = -INFINITY, total{{ i }} = 0.0;
  {% for j in output_quads %}
    vec4 sum{{ i }}_{{ j }} = vec4(0);
  {% endfor %}
{% endfor %}

    for (int first = 0; first < keys; first += KEYS) {
        // Key n lies in row n / 4 of quarter n % 4, so that neighbouring threads read neighbouring rows.
{% for share in key_shares %}
        if (id + {{ share }} < KEYS * HEAD_QUADS) {
            int key = (id + {{ share }}) / HEAD_QUADS;
            key_tile[(key & 3) * (KEYS / 4) + (key >> 2)][(id + {{ share }}) % HEAD_QUADS] = next_k{{ loop.index0 }};
        }
{% endfor %}
{% for share in value_shares %}
        if (id + {{ share }} < KEYS * VALUE_QUADS) {
            value_tile[(id + {{ share }}) / VALUE_QUADS][(id + {{ share }}) % VALUE_QUADS] = next_v{{ loop.index0 }};
        }
{% endfor %}
        barrier();
        if (first + KEYS < keys) {
{{ fetch("first + KEYS") }}        }

{% for i in rows %}
  {% for n in key_quads %}
        vec4 score{{ i }}_{{ n }} = vec4(0);
    {% if "mask" in inputs %}
        vec4 mask{{ i }}_{{ n }} = get4_mask(batch, head, min(first_query + y + {{ 16 * i }}, queries - 1), min(first / 4 + x + {{ 8 * n }}, (keys - 1) >> 2));
    {% endif %}
  {% endfor %}
{% endfor %}
        for (int quad = 0; quad < HEAD_QUADS; quad++) {
{% for i in rows %}
            vec4 query{{ i }} = query_tile[y + {{ 16 * i }}][quad];
{% endfor %}
            vec4 key;
{% for n in key_quads %}
  {% for lane in range(4) %}
            key = key_tile[{{ lane }} * (KEYS / 4) + x + {{ 8 * n }}][quad];
    {% for i in rows %}
            score{{ i }}_{{ n }}[{{ lane }}] = add_products(score{{ i }}_{{ n }}[{{ lane }}], query{{ i }}, key);
    {% endfor %}
  {% endfor %}
{% endfor %}
        }
{% for i in rows %}
        {
            float peak = peak{{ i }};
  {% for n in key_quads %}
            score{{ i }}_{{ n }} = score{{ i }}_{{ n }} * scale{% if "mask" in inputs %} + mask{{ i }}_{{ n }}{% endif %};
            score{{ i }}_{{ n }} = mix(vec4(-INFINITY), score{{ i }}_{{ n }}, lessThan(ivec4(0, 1, 2, 3), ivec4(keys - first - 4 * (x + {{ 8 * n }}))));
            peak = max(peak, largest(score{{ i }}_{{ n }}));
  {% endfor %}
            peaks[y + {{ 16 * i }}][x] = peak;
        }
{% endfor %}
        barrier();

{% for i in rows %}
        {
            float peak = peak{{ i }};
            for (int other = 0; other < 8; other++) peak = max(peak, peaks[y + {{ 16 * i }}][other]);
            // While every key so far is masked, -inf - -inf would be NaN.
            float shift = max(peak, -3.4028235e38);
            precise float drop = peak{{ i }} - shift;
            float decay = exp(drop);
            peak{{ i }} = peak;
            total{{ i }} *= decay;
  {% for j in output_quads %}
            sum{{ i }}_{{ j }} *= decay;
  {% endfor %}
  {% for n in key_quads %}
            precise vec4 shifted{{ n }} = score{{ i }}_{{ n }} - shift;
            weights[y + {{ 16 * i }}][x + {{ 8 * n }}] = exp(shifted{{ n }});
  {% endfor %}
        }
{% endfor %}
        barrier();

        for (int n = 0; n < KEYS / 4; n++) {
{% for i in rows %}
            vec4 weight{{ i }} = weights[y + {{ 16 * i }}][n];
            total{{ i }} += (weight{{ i }}.x + weight{{ i }}.y) + (weight{{ i }}.z + weight{{ i }}.w);
{% endfor %}
            vec4 value;
{% for j in output_quads %}
  {% for lane in range(4) %}
            value = value_tile[4 * n + {{ lane }}][min(x + {{ 8 * j }}, VALUE_QUADS - 1)];
    {% for i in rows %}
            sum{{ i }}_{{ j }} += weight{{ i }}[{{ lane }}] * value;
    {% endfor %}
  {% endfor %}
{% endfor %}
        }
        barrier();
    }

    // The output is [batch, query, head, value], as the next product wants it.
{% for i in rows %}
  {% for j in output_quads %}
    if (first_query + y + {{ 16 * i }} < queries && x + {{ 8 * j }} < VALUE_QUADS) {
        int row = (batch * queries + first_query + y + {{ 16 * i }}) * heads + head;
        vec4 result = sum{{ i }}_{{ j }} / total{{ i }};
        if (is_nan(total{{ i }}) || total{{ i }} == 0.0) result = vec4({{ "0" if zero_masked_rows else "NAN" }});
        store(row * VALUE_QUADS + x + {{ 8 * j }}, result);
    }
  {% endfor %}
{% endfor %}
}
