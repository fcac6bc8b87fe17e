// Folds a sliding window over x[image, positions..., channel], by quads of channels if it can.
{% from "reduction/functions" import fold_functions, lanewise %}
{% set rank, quads = kernel | length, x.quad_read %}
{% set V = neutral.type4 if quads else fold.type %}
{% macro each(pattern, type=V) %}{{ lanewise(type, pattern) if quads else pattern.replace(".#", "") }}{% endmacro %}
{{ fold_functions("fold", fold) }}
const {{ fold.type }} NO_CENTRE = {{ fold.type }}(0);
int image, channel, corner[{{ rank }}];

// A tap in the padding fetches the nearest value, and drops it: no branch keeps fetches apart.
{{ V }} term_at(int tap) {
    bool inside = tap < {{ taps }};
{% for axis in range(rank - 1, -1, -1) %}
    int wanted{{ axis }} = corner[{{ axis }}] + tap % {{ kernel[axis] }} * {{ dilations[axis] }};
    int at{{ axis }} = max(min(wanted{{ axis }}, x_shape[{{ axis + 1 }}] - 1), 0);
    inside = inside && at{{ axis }} == wanted{{ axis }};
    tap /= {{ kernel[axis] }};
{% endfor %}
    {{ x.type4 if quads else x.type }} values = get{{ "4" if quads }}_x(image, {% for axis in range(rank) %}at{{ axis }}, {% endfor %}channel);
    {{ V }} terms = {{ each("fold_term(%s(values.#), NO_CENTRE)" % fold.to) }};
    return inside ? terms : {{ V }}(get_neutral(0));
}

{{ T4 if quads else T }} pooled(int pixel) {
    // How many taps lie within the bounds, which may take in the padding.
    int count = 1;
{% for axis in range(rank - 1, -1, -1) %}
    corner[{{ axis }}] = pixel % sizes[{{ axis }}] * {{ strides[axis] }} - pads[{{ axis }}];
    pixel /= sizes[{{ axis }}];
  {% set round_up = dilations[axis] - 1 %}
    count *= max(min((max(ends[{{ axis }}] - corner[{{ axis }}], 0) + {{ round_up }}) / {{ dilations[axis] }}, {{ kernel[axis] }})
        - (max(starts[{{ axis }}] - corner[{{ axis }}], 0) + {{ round_up }}) / {{ dilations[axis] }}, 0);
{% endfor %}
    image = pixel;

    {{ V }} total = {{ V }}(get_neutral(0));
    for (int tap = 0; tap < {{ taps }}; tap += {{ batch }}) {
{% for i in range(batch) %}
        {{ V }} terms{{ i }} = term_at(tap + {{ i }});
{% endfor %}
{% for i in range(batch) %}
        total = {{ each("fold_combine(total.#, terms%d.#)" % i) }};
{% endfor %}
    }
    return {{ each(to_output ~ "(fold_finish(total.#, NO_CENTRE, count))", T4) }};
}

{% if quads %}
{{ T4 }} compute(int row, int quad) {
    channel = quad;
    return pooled(row);
}
{% else %}
{{ T }} compute(int index) {
    channel = index % x_shape[{{ rank + 1 }}];
    return pooled(index / x_shape[{{ rank + 1 }}]);
}
{% endif %}
