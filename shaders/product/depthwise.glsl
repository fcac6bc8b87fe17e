{# A convolution in which each channel is its own group: four channels of one pixel at a time. #}
{% include "elementwise/epilogue" %}
{% set axes = range(kernel | length) %}
int origin[{{ kernel | length }}];

{{ V }} tap_product(int image, int tap, int quad) {
    int rest = tap;
    bool inside = true;
{% for axis in axes | reverse %}
    int at{{ axis }} = origin[{{ axis }}] + rest % {{ kernel[axis] }} * dilations[{{ axis }}];
    int nearest{{ axis }} = clamp(at{{ axis }}, 0, x_shape[{{ axis + 1 }}] - 1);
    inside = inside && at{{ axis }} == nearest{{ axis }};
    rest /= {{ kernel[axis] }};
{% endfor %}
    // Fetching first and selecting afterwards lets all the taps' fetches overlap.
    {{ V }} values = {{ V }}(get4_x(image, {% for axis in axes %}nearest{{ axis }}, {% endfor %}quad));
    return (inside ? values : {{ V }}(0)) * {{ V }}(get4_w(tap, quad));
}

{{ T4 }} compute(int row, int quad) {
    int pixel = row;
{% for axis in axes | reverse %}
    int line{{ axis }} = pixel / output_sizes[{{ axis }}];
    origin[{{ axis }}] = (pixel - line{{ axis }} * output_sizes[{{ axis }}]) * strides[{{ axis }}] - pads[{{ axis }}];
    pixel = line{{ axis }};
{% endfor %}
    {{ V }} sums = {{ V }}(0);
{% if taps <= 25 %}
  {% for tap in range(taps) %}
    sums += tap_product(pixel, {{ tap }}, quad);
  {% endfor %}
{% else %}
    for (int tap = 0; tap < {{ taps }}; tap++) sums += tap_product(pixel, tap, quad);
{% endif %}
    return finish(sums, row, quad);
}
