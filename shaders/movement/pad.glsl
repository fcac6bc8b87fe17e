// Where a coordinate that may lie outside an axis reads from; -1 for the constant.
int source_of(int at, int size) {
{% if mode == "constant" %}
    return at >= 0 && at < size ? at : -1;
{% elif mode == "edge" %}
    return clamp(at, 0, size - 1);
{% elif mode == "wrap" %}
    return at < 0 ? size - 1 - (-1 - at) % size : at % size;
{% else %}
    int period = max(2 * size - 2, 1), phase = abs(at) % period;
    return phase < size ? phase : period - phase;
{% endif %}
}

{% if x.quad_read %}
// The packed axis comes last in x, and is not padded.
{{ T4 }} compute(int row, int quad) {
    int at[{{ x.rank }}];
  {% for axis in range(x.rank - 2, -1, -1) %}
    at[{{ axis }}] = row % padded_shape[{{ axis }}];
    row /= padded_shape[{{ axis }}];
  {% endfor %}
{% else %}
{{ T }} compute(int at[RANK]) {
{% endif %}
{% for axis in padded_axes %}
    at[{{ axis }}] = source_of(at[{{ axis }}] - before[{{ axis }}], x_shape[{{ axis }}]);
  {% if mode == "constant" %}
    if (at[{{ axis }}] < 0) return {{ T4 if x.quad_read else T }}(get_value(0));
  {% endif %}
{% endfor %}
{% if x.quad_read %}
    return get4_x({% for axis in range(x.rank - 1) %}at[{{ axis }}], {% endfor %}quad);
{% else %}
    return get_x(at);
{% endif %}
}
