{# One pass of one step, for every direction, batch entry and hidden unit. #}
{% include "recurrent/cell" %}

{{ T4 }} next_state(int row) {
    int units = projected_shape[3], batch = projected_shape[1];
    int unit = row % units, entry = row / units % batch, direction = row / units / batch;
    int time = backwards[direction] == 1 ? projected_shape[0] - 1 - first_step : first_step;
    {{ T4 }} state = state_of(direction, entry, unit);
    if (time >= get_lengths(entry)) return at_rest(state, get_lengths(entry));

    {{ T4 }} recurrent = get4_recurrent_bias(direction, unit, 0);
    for (int k = 0; k < units; k++) {
        recurrent += state_of(direction, entry, k).x * get4_weights(direction, k, unit, 0);
    }
    return after_{{ passes[0] }}(direction, unit, state, get4_projected(time, entry, direction, unit, 0), recurrent);
}

{% if output.lanes == 4 %}
{{ T4 }} compute(int row, int quad) { return next_state(quad); }
{% else %}
{{ T }} compute(int index) { return next_state(index >> 2)[index & 3]; }
{% endif %}
