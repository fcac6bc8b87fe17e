{# A depthwise convolution in which a thread makes four channels of a strip of neighbouring pixels,
   whose windows share their fetches. SLICES threads share out the rows of the kernel.
   See `Strips` for the sizes. #}
{% include "elementwise/epilogue" %}
{% from "product/window" import start_along, tap_along %}
{% set last = kernel | length - 1 %}
{% set pixels = range(strips.pixels) %}
const int LANES = {{ strips.lanes }}, SLICES = {{ strips.slices }}, PIXELS = {{ strips.pixels }};
layout(local_size_x = {{ strips.lanes * strips.slices }}) in;
{% if strips.slices > 1 %}
shared {{ V }} parts[SLICES][PIXELS][LANES];
{% endif %}

void compute(int group) {
    int lane = int(gl_LocalInvocationID.x % uint(LANES)), slice = int(gl_LocalInvocationID.x / uint(LANES));
    // A thread past the end repeats the last strip, since it must still reach the barrier.
    int index = min(group * LANES + lane, count - 1), strip = index / quads, quad = index - strip * quads;
    int line = strip / strips_across, first = (strip - line * strips_across) * PIXELS, image = line;
    int width = output_sizes[{{ last }}], left = first * strides[{{ last }}] - pads[{{ last }}];
{% for axis in range(last) | reverse %}
    {{ start_along(axis, "image", "int origin%d" % axis) }}
{% endfor %}
{% for own in range(0, strips.pixels, strips.slices) %}
    Operands operands{{ own }} = fetch_operands(line * width + min(first + slice + {{ own }}, width - 1), quad);
{% endfor %}

    {{ V }} {% for pixel in pixels %}sum{{ pixel }} = {{ V }}(0){{ ";" if loop.last else ", " }}{% endfor %}

    for (int first_row = 0; first_row < {{ taps // kernel[last] }}; first_row += SLICES) {
        int row = first_row + slice, rest = row;
        bool inside = true;
{% for axis in range(last) | reverse %}
        {{ tap_along(axis, kernel[axis], "origin%d" % axis) }}
        rest /= {{ kernel[axis] }};
{% endfor %}
        // Fetching first and selecting afterwards lets all the fetches overlap.
{% for column in strips.columns %}
        {{ V }} x{{ column }} = {{ V }}(get4_x(image, {% for axis in range(last) %}nearest{{ axis }}, {% endfor %}clamp(left + {{ column }}, 0, x_shape[{{ last + 1 }}] - 1), quad));
{% endfor %}
{% for tap in range(kernel[last]) %}
        {{ V }} w{{ tap }} = {{ V }}(get4_w(row * {{ kernel[last] }} + {{ tap }}, quad));
{% endfor %}
{% for column in strips.columns %}
        if (!inside || uint(left + {{ column }}) >= uint(x_shape[{{ last + 1 }}])) x{{ column }} = {{ V }}(0);
{% endfor %}
{% for pixel in pixels %}
        {% for tap in range(kernel[last]) %}sum{{ pixel }} += x{{ pixel * stride + tap * gap }} * w{{ tap }}; {% endfor %}

{% endfor %}
    }

{% if strips.slices > 1 %}
    // The slices meet in shared memory. They are added in a fixed order, so that results repeat.
  {% for pixel in pixels %}
    parts[slice][{{ pixel }}][lane] = sum{{ pixel }};
  {% endfor %}
    barrier();
{% endif %}
    if (group * LANES + lane >= count) return;
{% for own in range(0, strips.pixels, strips.slices) %}
    if (slice + {{ own }} < min(PIXELS, width - first)) {
  {% if strips.slices > 1 %}
        sum{{ own }} = parts[0][slice + {{ own }}][lane];
        for (int other = 1; other < SLICES; other++) sum{{ own }} += parts[other][slice + {{ own }}][lane];
  {% endif %}
        store((line * width + first + slice + {{ own }}) * quads + quad, finish(sum{{ own }}, operands{{ own }}));
    }
{% endfor %}
}
