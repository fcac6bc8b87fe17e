{# A convolution in which each channel is its own group: four channels of one pixel at a time. #}
{% include "elementwise/epilogue" %}
{% from "product/window" import start_along, tap_along %}
{% set axes = range(kernel | length) %}
int origin[{{ kernel | length }}];

// Tap `place` of a `run` of them. The compiler knows the place, and shares all that follows from the run.
{{ V }} tap_product(int image, int run, int place, int quad) {
    int rest = {{ "run" if run == 1 else "place" }};
    bool inside = true;
{% for axis in axes | reverse %}
    {{ tap_along(axis, kernel[axis], "origin[%d]" % axis) }}
    rest = {{ "run" if loop.first and 1 < run < taps else "rest / %d" % kernel[axis] }};
{% endfor %}
    // Fetching first and selecting afterwards lets all the taps' fetches overlap.
    {{ V }} values = {{ V }}(get4_x(image, {% for axis in axes %}nearest{{ axis }}, {% endfor %}quad));
    return (inside ? values : {{ V }}(0)) * {{ V }}(get4_w({{ run }} * run + place, quad));
}

{{ T4 }} compute(int row, int quad) {
    int pixel = row;
{% for axis in axes | reverse %}
    {{ start_along(axis, "pixel", "origin[%d]" % axis) }}
{% endfor %}
    {{ V }} sums = {{ V }}(0);
    {{ "int run = 0;" if run == taps else "for (int run = 0; run < %d; run++)" % (taps // run) }} {
{% for place in range(run) %}
        sums += tap_product(pixel, run, {{ place }}, quad);
{% endfor %}
    }
    return finish(sums, row, quad);
}
