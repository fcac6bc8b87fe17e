{# Resizes `axes` of x. Each output position on such an axis has a run of taps in the table. #}
{% include "sampling/channelwise" %}

{% set count = x.rank - 1 %}

// A tap is (source index, bits of the weight). A negative index lies outside the cropped input.
{% if blends %}
{{ x.type }} weight_of(ivec4 tap) {
    return {{ "packDouble2x32(uvec2(tap.yz))" if x.type == "double" else "intBitsToFloat(tap.y)" }};
}
{% endif %}

V value_at(int row, int channel) {
{% for axis in range(count - 1, -1, -1) %}
    int at{{ axis }} = row{{ " %% extents[%d]" % axis if axis else "" }};
    row /= extents[{{ axis }}];
{% endfor %}
    int tap_count = {{ fixed_tap_count or "varying_tap_count" }};
{% for axis in axes %}
    int run{{ axis }} = first_taps[{{ loop.index0 }}] + at{{ axis }} * tap_count;
  {% if outside is defined %}
    if (get4_taps(run{{ axis }}, 0).x < 0) return V(get_outside(0));
  {% endif %}
{% endfor %}
{% set source %}read_x({% for axis in range(count) %}{{ ("tap%d.x" if axis in axes else "at%d") % axis }}, {% endfor %}channel){% endset %}
{% if blends %}
    V sum = V(0);
  {% for axis in axes %}
    for (int i{{ axis }} = 0; i{{ axis }} < tap_count; i{{ axis }}++) {
        ivec4 tap{{ axis }} = get4_taps(run{{ axis }} + i{{ axis }}, 0);
  {% endfor %}
        {{ x.type }} weight = {% for axis in axes %}weight_of(tap{{ axis }}){{ ";" if loop.last else " * " }}{% endfor %}

        V term = weight * {{ source }};
        // An infinity must not spread through a tap that has no weight.
        sum += weight == 0.0 ? V(0) : term;
    {{ "}" * axes | length }}
    return sum;
{% else %}
  {% for axis in axes %}
    ivec4 tap{{ axis }} = get4_taps(run{{ axis }}, 0);
  {% endfor %}
    return {{ source }};
{% endif %}
}
