{# `interpolated` reads x, which is [batch, spatial..., channel], between its pixels. Pixel centres
   lie at whole positions. It needs the constants `mode`, `padding` and `align_corners`. #}
{% set rank, taps = x.rank - 2, 1 if mode == "nearest" else 2 if mode == "linear" else 4 %}

// The pixel that stands for index i of an axis, or -1 for a zero.
int padded(int i, int size) {
{% if padding == "zeros" %}
    return i >= 0 && i < size ? i : -1;
{% elif padding == "border" %}
    return clamp(i, 0, size - 1);
{% else %}
    // The mirrors stand on the outer pixels' centres, or half a pixel further out.
    const int GAP = {{ 0 if align_corners else 1 }};
    int period = max(2 * (size - 1 + GAP), 1), folded = (i < 0 ? -i - GAP : i) % period;
    return folded < size ? folded : period - folded - GAP;
{% endif %}
}

{{ real }} tap_weight({{ real }} away) {
{% if mode == "linear" %}
    return 1.0 - away;
{% else %}
    // Keys' cubic, with a = -0.75.
    return away <= 1.0 ? (1.25 * away - 2.25) * away * away + 1.0
                       : -0.75 * (away - 1.0) * (away - 2.0) * (away - 2.0);
{% endif %}
}

V interpolated(int batch, {{ real }} position[{{ rank }}], int channel) {
{% for axis in range(rank) %}
    {{ real }} at{{ axis }} = clamp(position[{{ axis }}], -1e9, 1e9);
    {{ real }} whole{{ axis }} = {{ "roundEven" if taps == 1 else "floor" }}(at{{ axis }});
{% endfor %}
    V sum = V(0);
{% for axis in range(rank) %}
    for (int i{{ axis }} = {{ -1 if taps == 4 else 0 }}; i{{ axis }} <= {{ taps // 2 }}; i{{ axis }}++) {
        int pixel{{ axis }} = padded(int(whole{{ axis }}) + i{{ axis }}, x_shape[{{ axis + 1 }}]);
        if (pixel{{ axis }} >= 0)
{% endfor %}
            sum {{ "=" if taps == 1 else "+=" }} read_x(batch, {% for axis in range(rank) %}pixel{{ axis }}, {% endfor %}channel)
{% for axis in range(rank) if taps > 1 %}
                * {{ x.type }}(tap_weight(abs(at{{ axis }} - whole{{ axis }} - float(i{{ axis }}))))
{% endfor %}
            ;
    {{ "}" * rank }}
{% for axis in range(rank) if taps > 1 %}
    if (is_nan(position[{{ axis }}])) return V(NAN);
{% endfor %}
    return sum;
}
