{# Attention for one query, as when text is generated. A work group takes one row (a head of a batch
   entry) through `span` keys. Its threads form TEAMS teams, each of which reads whole keys and values
   side by side and keeps a softmax of its own. With `new_k` and `new_v`, the last key and value are
   not in the cache yet: they are rotated and appended here. See kernels/one_query.py. #}
{% from "attention/rotary" import rotation %}
{% set appends = "new_k" in inputs %}
const int LANES = {{ lanes }}, TEAMS = {{ teams }}, EACH = {{ each }}, KEYS = TEAMS * EACH;
const int HEAD_QUADS = {{ head_quads }}, VALUE_QUADS = {{ value_quads }};
layout(local_size_x = {{ lanes * teams }}) in;

// The odd stride avoids bank conflicts.
shared float products[KEYS][LANES | 1];
shared float scores[KEYS];
shared vec4 sums[TEAMS][LANES];
shared vec2 peaks_and_totals[TEAMS];

{% if turn %}{{ rotation(turn, inputs, ["q", "new_k"]) }}{% endif %}

{% include "attention/weight" %}

void compute(int group) {
    int rows = q_shape[0], part = group / rows, row = group - part * rows;
    int id = int(gl_LocalInvocationID.x), team = id / LANES, lane = id - team * LANES;
    int keys = k_shape[1], start = part * span, end = min(start + span, keys);
    int key_quad = min(lane, HEAD_QUADS - 1), value_quad = min(lane, VALUE_QUADS - 1);
{% if turn %}
    int position = position_of(row / heads, 0);
    vec4 query = rotated_q(q_row(row, 0), key_quad, position);
{% else %}
    vec4 query = get4_q(row, 0, key_quad);
{% endif %}
    vec4 new_key = vec4(0), new_value = vec4(0);
    int cached = min(end, keys{{ " - 1" if appends }});
{% if appends %}
    if (end == keys && team == (keys - 1) % TEAMS) {
        int line = row / sharing;
        new_key = {{ "rotated_new_k(new_k_row(line), key_quad, position)" if turn else "get4_new_k(line, key_quad)" }};
        new_value = get4_new_v(line, value_quad);
        if (row == line * sharing) {
            if (lane < HEAD_QUADS) store_keys((first_line + line) * HEAD_QUADS + lane, new_key);
            if (lane < VALUE_QUADS) store_values((first_line + line) * VALUE_QUADS + lane, new_value);
        }
    }
{% endif %}

    float peak = -INFINITY, total = 0.0;
    vec4 sum = vec4(0);
    for (int first = start; first < end; first += KEYS) {
        // All the fetches come first, so that they wait for memory together.
{% for i in range(each) %}
        int key{{ i }} = first + team + {{ i }} * TEAMS;
        vec4 k{{ i }} = new_key, v{{ i }} = vec4(0);
        if (key{{ i }} < cached) k{{ i }} = get4_k(row, key{{ i }}, key_quad), v{{ i }} = get4_v(row, key{{ i }}, value_quad);
        else if (key{{ i }} == cached) v{{ i }} = new_value;
{% endfor %}
{% for i in range(each) %}
        products[team + {{ i }} * TEAMS][lane] = dot(query, k{{ i }});
{% endfor %}
        barrier();

        if (id < KEYS) {
            float score = 0.0;
            for (int quad = 0; quad < HEAD_QUADS; quad++) score += products[id][quad];
            score *= scale;
{% if capped %}
            score = softcap * tanh_of(score / softcap);
{% endif %}
{% if "mask" in inputs %}
            score += get_mask(row, 0, min(first + id, keys - 1));
{% endif %}
            scores[id] = first + id < end ? score : -INFINITY;
        }
        barrier();

        float old_peak = peak;
{% for i in range(each) %}
        float score{{ i }} = scores[team + {{ i }} * TEAMS];
        peak = max(peak, score{{ i }});
{% endfor %}
        float weight = weight_of(old_peak, peak);
        total *= weight, sum *= weight;
{% for i in range(each) %}
        weight = weight_of(score{{ i }}, peak);
        total += weight, sum += weight * v{{ i }};
{% endfor %}
    }

    // The teams join their softmaxes, in a fixed order.
    if (lane == 0) peaks_and_totals[team] = vec2(peak, total);
    sums[team][lane] = sum;
    barrier();
    if (id < VALUE_QUADS) {
        float sink = {{ "part == 0 ? get_sinks(row) : " if "sinks" in inputs }}-INFINITY;
        peak = sink;
        for (int other = 0; other < TEAMS; other++) peak = max(peak, peaks_and_totals[other].x);
        total = weight_of(sink, peak), sum = vec4(0);
        for (int other = 0; other < TEAMS; other++) {
            float weight = weight_of(peaks_and_totals[other].x, peak);
            total += weight * peaks_and_totals[other].y, sum += weight * sums[other][id];
        }
{% if split %}
        store(group * (VALUE_QUADS + 1) + id, sum);
        if (id == 0) store(group * (VALUE_QUADS + 1) + VALUE_QUADS, vec4(peak, total, 0, 0));
{% else %}
        store(row * VALUE_QUADS + id, is_nan(total) || total == 0.0 ? vec4({{ "0" if zero_masked_rows else "NAN" }}) : sum / total);
{% endif %}
    }
}
