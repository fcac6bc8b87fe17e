// cache and update are (batch, outer, sequence, inner).
{{ T }} compute(int at[RANK]) {
    int steps = cache_shape[2], start = to_index(get_starts(at[0]));
{% if circular %}
    int step_in_update = (at[2] + steps - floor_mod(start, steps)) % steps;
{% else %}
    int step_in_update = at[2] - clamp(start, -steps, steps);
{% endif %}
    if (step_in_update < 0 || step_in_update >= update_shape[2]) return get_cache(at);
    return get_update(at[0], at[1], step_in_update, at[3]);
}
