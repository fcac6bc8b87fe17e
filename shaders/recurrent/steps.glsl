{# A work group takes BLOCK hidden units of one direction and batch entry, and SLICES threads share
   each unit's product. If those are all the units, it runs many steps; otherwise only one.
   Besides the last state it writes `y`, as [time, direction, entry, unit]. #}
{% include "recurrent/cell" %}
const int UNITS = {{ units }}, BLOCK = {{ block }}, SLICES = {{ slices }}, BLOCKS = (UNITS + BLOCK - 1) / BLOCK;
layout(local_size_x = {{ block * slices }}) in;
shared float factors[UNITS], outputs[BLOCK];
shared vec4 sums[SLICES][BLOCK];
{% set lines = range(0, units, slices) %}
{% set holds_weights = lines | length <= 8 %}

void compute(int group) {
    int id = int(gl_LocalInvocationID.x), own = id % BLOCK, slice = id / BLOCK;
    int line = group / BLOCKS, first_unit = (group - line * BLOCKS) * BLOCK, unit = min(first_unit + own, UNITS - 1);
    int batch = projected_shape[1], direction = line / batch, entry = line - direction * batch;
    int length = get_lengths(entry);
{% for k in lines if holds_weights %}
    vec4 weights{{ k }} = get4_weights(direction, min({{ k }} + slice, UNITS - 1), unit, 0);
{% endfor %}
    vec4 state = state_of(direction, entry, unit), bias = get4_recurrent_bias(direction, unit, 0);
    for (int k = id; k < UNITS; k += BLOCK * SLICES) factors[k] = state_of(direction, entry, k).x;
    barrier();

    for (int step = first_step; step < {{ "end_step" if block >= units else "first_step + 1" }}; step++) {
        int time = backwards[direction] == 1 ? projected_shape[0] - 1 - step : step;
        vec4 fed = slice == 0 ? get4_projected(time, entry, direction, unit, 0) : vec4(0), sum;
{% for kind in passes %}
        sum = vec4(0);
  {% if holds_weights %}
    {% for k in lines %}
        {{ "if (%d + slice < UNITS) " % k if k + slices > units }}sum += factors[{{ k }} + slice] * weights{{ k }};
    {% endfor %}
  {% else %}
        for (int k = slice; k < UNITS; k += 8 * SLICES) {
    {% for i in range(8) %}
            vec4 weights{{ i }} = get4_weights(direction, min(k + {{ i }} * SLICES, UNITS - 1), unit, 0);
    {% endfor %}
    {% for i in range(8) %}
            {{ "if (k + %d * SLICES < UNITS) " % i if units % (8 * slices) }}sum += factors[k + {{ i }} * SLICES] * weights{{ i }};
    {% endfor %}
        }
  {% endif %}
        sums[slice][own] = sum;
        barrier();
        if (slice == 0) {
            for (int other = 1; other < SLICES; other++) sum += sums[other][own];
            state = time < length ? after_{{ kind }}(direction, unit, state, fed, sum + bias) : at_rest(state, length);
            if (own < UNITS) factors[own] = state.x;
            outputs[own] = state.z;
        }
        barrier();
{% endfor %}
        if (4 * id < min(BLOCK, UNITS - first_unit)) {
            int row = time * projected_shape[2] * batch + line;
            store_y(row * ((UNITS + 3) / 4) + first_unit / 4 + id, vec4(outputs[4 * id], outputs[4 * id + 1], outputs[4 * id + 2], outputs[4 * id + 3]));
        }
    }
    if (slice == 0 && first_unit + own < UNITS) store(line * UNITS + unit, state);
}
