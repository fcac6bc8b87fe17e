{# One pass of Stockham's FFT: it joins `radix` transforms of `span` points each into one.
   x and the output are [signal, point, part], where the parts are real and, if any, imaginary. #}
{% set pair = "dvec2" if T == "double" else "vec2" %}
{% macro complex_reader(name, row="") %}
{{ pair }} {{ name }}_at({{ "int signal, " if row else "" }}int point) {
    if ({{ name }}_shape[{{ 2 if row else 1 }}] == 1) return {{ pair }}(get_{{ name }}({{ row }}point, 0), 0.0);
    return {{ pair }}(get_{{ name }}({{ row }}point, 0), get_{{ name }}({{ row }}point, 1));
}
{% endmacro %}
{{ complex_reader("x", "signal, ") }}
{{ complex_reader("twiddles") }}
{{ complex_reader("weights") if weights is defined else "" }}

{{ pair }} times({{ pair }} a, {{ pair }} b) {
    return {{ pair }}(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

{{ pair }} input_at(int signal, int point) {
    // The spectrum of a real signal comes without its second half, the conjugate of the first.
    bool mirrored = {{ "2 * point > points" if one_sided else "false" }};
    int source = mirrored ? points - point : point;
    if (source >= x_shape[1]) return {{ pair }}(0);
    {{ pair }} value = x_at(signal, source);
    if (mirrored) value.y = -value.y;
    return {{ "times(value, weights_at(source))" if weights is defined else "value" }};
}

{{ T }} compute(int at[RANK]) {
    int joined = span * radix, first = at[1] / joined * span + at[1] % span;
    // The phase is an exact count of steps, where a whole turn has `points` of them.
    int phase = 0, advance = at[1] % joined * (points / joined), spacing = points / radix;
    {{ pair }} sum = {{ pair }}(0);
    for (int i = 0; i < radix; i++) {
        sum += times(input_at(at[0], first + i * spacing), twiddles_at(phase));
        phase += advance - (phase + advance >= points ? points : 0);
    }
    return (at[2] == 0 ? sum.x : sum.y) / {{ T }}(divisor);
}
