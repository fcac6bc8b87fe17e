{# Attention for one query, as when text is generated. A work group takes one row (a head of a batch
   entry) through `span` keys. Its threads form TEAMS teams, each of which reads whole keys and values
   side by side and keeps a softmax of its own. With `new_k` and `new_v`, the last key and value are
   not in the cache yet: the first team rotates and appends them. See kernels/one_query.py. #}
{% from "attention/rotary" import rotation %}
{% set appends = "new_k" in inputs %}
const int LANES = {{ lanes }}, TEAMS = {{ teams }}, EACH = {{ each }}, KEYS = TEAMS * EACH;
const int HEAD_QUADS = {{ head_quads }}, VALUE_QUADS = {{ value_quads }};
layout(local_size_x = {{ lanes * teams }}) in;

shared vec4 query[LANES];
// The last line is the new key's. The odd stride avoids bank conflicts.
shared float products[KEYS + 1][LANES | 1];
shared float scores[KEYS];
shared vec4 sums[TEAMS][LANES];
shared vec2 peaks_and_totals[TEAMS];

int row, team, key_quad, value_quad, key_start, value_start, end;
vec4 own_keys[EACH], own_values[EACH];

{% if turn %}{{ rotation(turn, inputs, ["q", "new_k"]) }}{% endif %}

{% include "attention/weight" %}

// All of a step's fetches come together, so that they wait for memory together.
void fetch(int first) {
    int key = first + team;
{% for i in range(each) %}
    own_keys[{{ i }}] = key < end ? k_quad(key_start + k_group1(key), key_quad) : vec4(0);
    own_values[{{ i }}] = key < end ? v_quad(value_start + v_group1(key), value_quad) : vec4(0);
    key += TEAMS;
{% endfor %}
}

float score_of(int line, int key) {
    float score = 0.0;
    for (int quad = 0; quad < HEAD_QUADS; quad++) score += products[line][quad];
    score *= scale;
{% if capped %}
    score = softcap * tanh_of(score / softcap);
{% endif %}
    return score{{ " + get_mask(row, 0, key)" if "mask" in inputs }};
}

{% if appends %}
void append(int line, int lane, vec4 key, vec4 value) {
    if (lane < HEAD_QUADS) store_keys(line * HEAD_QUADS + lane, key);
    if (lane < VALUE_QUADS) store_values(line * VALUE_QUADS + lane, value);
}
{% endif %}

void compute(int group) {
    int id = int(gl_LocalInvocationID.x), lane = id % LANES, keys = k_shape[1];
    int part = is_split == 1 ? group / q_shape[0] : 0, start = part * span;
    row = group - part * q_shape[0], team = id / LANES;
    key_quad = min(lane, HEAD_QUADS - 1), value_quad = min(lane, VALUE_QUADS - 1);
    key_start = k_row(row, 0), value_start = v_row(row, 0);
    // Where the new key belongs, if there is one.
    int last = {{ "get_lengths(row / (q_shape[0] / lengths_shape[0]))" if "lengths" in inputs else "keys - 1" }};
    end = min(start + span, last{{ " + 1" if not appends }});
    fetch(start);

    vec4 new_value = vec4(0);
    if (team == 0) {
{% if turn %}
        int position = position_of(row / heads, 0);
{% endif %}
        vec4 own = {{ "rotated_q(q_row(row, 0), key_quad, position)" if turn else "get4_q(row, 0, key_quad)" }};
{% if appends %}
        int line = row / sharing;
        vec4 new_key = {{ "rotated_new_k(new_k_row(line), key_quad, position)" if turn else "get4_new_k(line, key_quad)" }};
        new_value = get4_new_v(line, value_quad);
        products[KEYS][lane] = dot(own, new_key);
        if (part == 0 && row == line * sharing) {
            append(first_line + line - (keys - 1 - last) * new_k_shape[0], lane, new_key, new_value);
            if (last < keys - 1) append(first_line + line, lane, vec4(0), vec4(0));
        }
{% endif %}
        query[lane] = own;
    }
    barrier();

    float peak = -INFINITY, total = 0.0;
    vec4 sum = vec4(0);
    for (int first = start; first < end; first += KEYS) {
{% for i in range(each) %}
        products[team + {{ i }} * TEAMS][lane] = dot(query[lane], own_keys[{{ i }}]);
{% endfor %}
        barrier();
        if (id < KEYS) scores[id] = first + id < end ? score_of(id, first + id) : -INFINITY;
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
        total += weight, sum += weight * own_values[{{ i }}];
{% endfor %}
        if (first + KEYS < end) fetch(first + KEYS);
    }

    // The first team joins the softmaxes, in a fixed order. The first part adds what has no team.
    if (lane == 0) peaks_and_totals[team] = vec2(peak, total);
    sums[team][lane] = sum;
    barrier();
    if (id < VALUE_QUADS) {
        float sink = {{ "part == 0 ? get_sinks(row) : " if "sinks" in inputs }}-INFINITY;
        float newest = {{ "part == 0 ? score_of(KEYS, last) : " if appends }}-INFINITY;
        peak = max(sink, newest);
        for (int other = 0; other < TEAMS; other++) peak = max(peak, peaks_and_totals[other].x);
        total = weight_of(sink, peak) + weight_of(newest, peak);
        sum = part == 0 ? weight_of(newest, peak) * new_value : vec4(0);
        for (int other = 0; other < TEAMS; other++) {
            float weight = weight_of(peaks_and_totals[other].x, peak);
            total += weight * peaks_and_totals[other].y, sum += weight * sums[other][id];
        }
        if (is_split == 1) {
            store_parts(group * (VALUE_QUADS + 1) + id, sum);
            if (id == 0) store_parts(group * (VALUE_QUADS + 1) + VALUE_QUADS, vec4(peak, total, 0, 0));
        } else {
            store(row * VALUE_QUADS + id, is_nan(total) || total == 0.0 ? vec4({{ "0" if zero_masked_rows else "NAN" }}) : sum / total);
        }
    }
}
