{# softmax(scale * Q K' + mask) V without writing the scores out. A work group takes QUERIES
   queries of one head through all the keys, KEYS at a time, keeping a running maximum.
   Keys and values pass through one shared tile in parts, while the next part waits in registers.
   See `AttentionTiling` for the sizes. #}
{% set t = tiling %}
{% set query_shares = range(0, t.key_parts * t.head_step, t.across) %}
{% set rows, columns = range(t.rows), range(t.value_columns) %}
const int ACROSS = {{ t.across }}, DOWN = {{ t.down }}, QUERIES = {{ t.queries }}, KEYS = {{ t.keys }};
const int HEAD_QUADS = {{ t.head_quads }}, VALUE_QUADS = {{ t.value_quads }};
const int KEY_PARTS = {{ t.key_parts }}, STEP = {{ t.head_step }};
const int VALUE_PARTS = {{ t.value_parts }}, PART_KEYS = KEYS / VALUE_PARTS;
const int VALUE_ACROSS = {{ t.value_across }}, SLICES = ACROSS / VALUE_ACROSS;
layout(local_size_x = {{ t.threads }}) in;

// Odd strides avoid bank conflicts.
shared vec4 q_tile[QUERIES][(KEY_PARTS * STEP) | 1];
shared vec4 tile[{{ t.tile_quads }}];
shared vec4 weights[QUERIES][ACROSS + 1];
shared float by_thread[QUERIES][ACROSS + 4];

int batch, head, keys;
uint id;
vec4 waiting[{{ [t.key_shares | length, t.value_shares | length] | max }}];

{% from "product/staging" import only_within %}

// A fetch past the end repeats the last key or value. Zeros take their place only when they are
// staged, since a zero that is chosen any sooner would have to wait for the fetch.

// A part of the keys is STEP quads of each.
void fetch_keys(int first, int part) {
{% for share in t.key_shares %}
    {
        int key = first + int((id + {{ share }}u) / uint(STEP)), quad = part * STEP + int((id + {{ share }}u) % uint(STEP));
        waiting[{{ loop.index0 }}] = get4_k(batch, head, min(key, keys - 1), min(quad, HEAD_QUADS - 1));
    }
{% endfor %}
}

void stage_keys(int part) {
{% for share in t.key_shares %}
    {{ only_within(t.threads, share, t.keys * t.head_step) }}{
        // Neighbouring threads score keys four apart, which this puts in neighbouring rows.
        uint key = (id + {{ share }}u) / uint(STEP), row = (key & 3u) * uint(ACROSS) + (key >> 2);
        uint quad = (id + {{ share }}u) % uint(STEP);
        bool exists = KEY_PARTS * STEP == HEAD_QUADS || part * STEP + int(quad) < HEAD_QUADS;
        tile[row * uint(STEP | 1) + quad] = exists ? waiting[{{ loop.index0 }}] : vec4(0);
    }
{% endfor %}
}

// A part of the values is PART_KEYS whole rows.
void fetch_values(int first) {
{% for share in t.value_shares %}
    {
        int key = first + int((id + {{ share }}u) / uint(VALUE_QUADS)), quad = int((id + {{ share }}u) % uint(VALUE_QUADS));
        waiting[{{ loop.index0 }}] = get4_v(batch, head, min(key, keys - 1), quad);
    }
{% endfor %}
}

void stage_values(int first) {
{% for share in t.value_shares %}
    {{ only_within(t.threads, share, t.keys // t.value_parts * t.value_quads) }}{
        bool exists = first + int((id + {{ share }}u) / uint(VALUE_QUADS)) < keys;
        tile[id + {{ share }}u] = exists ? waiting[{{ loop.index0 }}] : vec4(0);
    }
{% endfor %}
}

float add_products(float sum, vec4 a, vec4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

void compute(int group) {
    int heads = q_shape[1], queries = q_shape[2];
    int tiles = (queries + QUERIES - 1) / QUERIES, matrix = group / tiles;
    int first_query = (group - matrix * tiles) * QUERIES;
    batch = matrix / heads, head = matrix - batch * heads, keys = k_shape[2];
    // Threads zigzag between pairs of queries, as in product/tiles.glsl.
    id = gl_LocalInvocationID.x;
    int x = int((id >> 1 & 7u) + id / uint(8 * DOWN) * 8u), y = int((id & 1u) + (id >> 4) % uint(DOWN / 2) * 2u);
    // For the values, the threads across are SLICES teams that each take some of the keys.
    int column = x % VALUE_ACROSS, slice = x / VALUE_ACROSS;

    fetch_keys(0, 0);
{% for i in rows %}
    int line{{ i }} = y + {{ i }} * DOWN, query{{ i }} = min(first_query + line{{ i }}, queries - 1);
  {% for first in query_shares %}
    vec4 q{{ i }}_{{ first }} = get4_q(batch, head, query{{ i }}, min(x + {{ first }}, HEAD_QUADS - 1));
  {% endfor %}
{% endfor %}
{% for i in rows %}
  {% for first in query_shares %}
    if (x + {{ first }} < KEY_PARTS * STEP) q_tile[line{{ i }}][x + {{ first }}] = x + {{ first }} < HEAD_QUADS ? q{{ i }}_{{ first }} : vec4(0);
  {% endfor %}
  {% if "sinks" in inputs %}
    float peak{{ i }} = get_sinks(matrix), total{{ i }} = float(x == 0);
  {% else %}
    float peak{{ i }} = -INFINITY, total{{ i }} = 0.0;
  {% endif %}
    vec4 {% for j in columns %}sum{{ i }}_{{ j }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}

    for (int first = 0; first < keys; first += KEYS) {
        // This thread scores four keys for each of its queries.
        int remaining = keys - first - 4 * x;
{% for i in rows %}
        vec4 scores{{ i }} = vec4(0);
  {% if "mask" in inputs %}
        vec4 mask{{ i }} = get4_mask(batch, head, query{{ i }}, min(first / 4 + x, (keys - 1) >> 2));
  {% endif %}
{% endfor %}
        for (int part = 0; part < KEY_PARTS; part++) {
            stage_keys(part);
            barrier();
            if (part + 1 < KEY_PARTS) fetch_keys(first, part + 1);
            else fetch_values(first);
            if (remaining > 0) {
                vec4 q, k[4];
{% for quad in range(t.head_step) %}
  {% for lane in range(4) %}
                k[{{ lane }}] = tile[({{ lane }} * ACROSS + x) * (STEP | 1) + {{ quad }}];
  {% endfor %}
  {% for i in rows %}
                q = q_tile[line{{ i }}][part * STEP + {{ quad }}];
    {% for lane in range(4) %}
                scores{{ i }}[{{ lane }}] = add_products(scores{{ i }}[{{ lane }}], q, k[{{ lane }}]);
    {% endfor %}
  {% endfor %}
{% endfor %}
            }
            if (part + 1 < KEY_PARTS) barrier();
        }
        bvec4 exists = lessThan(ivec4(0, 1, 2, 3), ivec4(remaining));
{% for i in rows %}
        scores{{ i }} *= scale;
  {% if capped %}
        for (int lane = 0; lane < 4; lane++) scores{{ i }}[lane] = softcap * tanh_of(scores{{ i }}[lane] / softcap);
  {% endif %}
        scores{{ i }} = mix(vec4(-INFINITY), scores{{ i }}{% if "mask" in inputs %} + mask{{ i }}{% endif %}, exists);
        by_thread[line{{ i }}][x] = max(max(scores{{ i }}.x, scores{{ i }}.y), max(scores{{ i }}.z, scores{{ i }}.w));
{% endfor %}
        barrier();

{% for i in rows %}
        {
            float old_peak = peak{{ i }};
            for (int other = 0; other < ACROSS; other++) peak{{ i }} = max(peak{{ i }}, by_thread[line{{ i }}][other]);
            // While every key so far is masked, -inf - -inf would be NaN.
            float shift = max(peak{{ i }}, -3.4028235e38);
            precise float drop = old_peak - shift;
            precise vec4 shifted = scores{{ i }} - shift;
            vec4 weight = exp(shifted);
            float decay = exp(drop);
            weights[line{{ i }}][x] = weight;
            total{{ i }} = total{{ i }} * decay + (weight.x + weight.y) + (weight.z + weight.w);
  {% for j in columns %}
            sum{{ i }}_{{ j }} *= decay;
  {% endfor %}
        }
{% endfor %}

        for (int part = 0; part < VALUE_PARTS; part++) {
            int next = first + (part + 1) * PART_KEYS;
            stage_values(next - PART_KEYS);
            barrier();
            if (part + 1 < VALUE_PARTS) fetch_values(next);
            else fetch_keys(next, 0);
            vec4 v;
{% for offset in range(0, t.across // t.value_parts, t.slices) %}
            {
                int n = {{ offset }} + slice;
  {% for i in rows %}
                vec4 weight{{ i }} = weights[line{{ i }}][part * (PART_KEYS / 4) + n];
  {% endfor %}
  {% for lane in range(4) %}
    {% for j in columns %}
                v = tile[(4 * n + {{ lane }}) * VALUE_QUADS + min(column + {{ j }} * VALUE_ACROSS, VALUE_QUADS - 1)];
      {% for i in rows %}
                sum{{ i }}_{{ j }} += weight{{ i }}[{{ lane }}] * v;
      {% endfor %}
    {% endfor %}
  {% endfor %}
            }
{% endfor %}
            barrier();
            if (next >= keys) break;
        }
    }

    // The threads of a query add up their totals, and the slices their sums, in a fixed order.
{% for i in rows %}
    by_thread[line{{ i }}][x] = total{{ i }};
  {% if t.slices > 1 %}
    weights[line{{ i }}][x] = sum{{ i }}_0;
  {% endif %}
{% endfor %}
    barrier();
{% for i in rows %}
    if (slice == {{ i }} % SLICES && first_query + line{{ i }} < queries) {
        float total = 0.0;
        for (int other = 0; other < ACROSS; other++) total += by_thread[line{{ i }}][other];
  {% if t.slices > 1 %}
        sum{{ i }}_0 = vec4(0);
        for (int other = 0; other < ACROSS; other += VALUE_ACROSS) sum{{ i }}_0 += weights[line{{ i }}][other + column];
  {% endif %}
        bool undefined = is_nan(total) || total == 0.0;
        // The output is [batch, query, head, value], as the next product wants it.
        int start = ((batch * queries + query{{ i }}) * heads + head) * VALUE_QUADS;
  {% for j in columns %}
        if (column + {{ j }} * VALUE_ACROSS < VALUE_QUADS) {
            store(start + column + {{ j }} * VALUE_ACROSS, undefined ? vec4({{ "0" if zero_masked_rows else "NAN" }}) : sum{{ i }}_{{ j }} / total);
        }
  {% endfor %}
    }
{% endfor %}
}
