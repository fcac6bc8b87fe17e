{# A convolution in which each channel is its own group: four channels of one pixel at a time. #}
{% include "elementwise/epilogue" %}
{% set axes = range(kernel | length) %}
int origin[{{ kernel | length }}];

// Tap `place` of a `run` of them. The compiler knows the place, and shares all that follows from the run.
{{ V }} tap_product(int image, int run, int place, int quad) {
    int rest = {{ "run" if run == 1 else "place" }};
    bool inside = true;
{% for axis in axes | reverse %}
    int at{{ axis }} = origin[{{ axis }}] + rest % {{ kernel[axis] }} * dilations[{{ axis }}];
    int nearest{{ axis }} = clamp(at{{ axis }}, 0, x_shape[{{ axis + 1 }}] - 1);
    inside = inside && at{{ axis }} == nearest{{ axis }};
    rest = {{ "run" if loop.first and 1 < run < taps else "rest / %d" % kernel[axis] }};
{% endfor %}
    // Fetching first and selecting afterwards lets all the taps' fetches overlap.
    {{ V }} values = {{ V }}(get4_x(image, {% for axis in axes %}nearest{{ axis }}, {% endfor %}quad));
    return (inside ? values : {{ V }}(0)) * {{ V }}(get4_w({{ run }} * run + place, quad));
}

{{ T4 }} compute(int row, int quad) {
    int pixel = row;
{% for axis in axes | reverse %}
    int line{{ axis }} = pixel / output_sizes[{{ axis }}];
    origin[{{ axis }}] = (pixel - line{{ axis }} * output_sizes[{{ axis }}]) * strides[{{ axis }}] - pads[{{ axis }}];
    pixel = line{{ axis }};
{% endfor %}
    {{ V }} sums = {{ V }}(0);
    {{ "int run = 0;" if run == taps else "for (int run = 0; run < %d; run++)" % (taps // run) }} {
{% for place in range(run) %}
        sums += tap_product(pixel, run, {{ place }}, quad);
{% endfor %}
    }
    return finish(sums, row, quad);
}
