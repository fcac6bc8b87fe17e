{# A pointwise convolution and the depthwise one after it. A work group makes QUADS quads of a tile of
   the output. The pixels under its windows, the patch, are expanded into shared memory and go no
   further. See `ExpandedTiling` for the sizes. #}
{% from "product/staging" import only_within %}
{% include "elementwise/epilogue" %}
{% filter prefixed("between_") %}
  {% with skipped_operands = epilogue.parameter_types | length - 1, epilogue = between, T4 = "vec4" %}
    {% include "elementwise/epilogue" %}
  {% endwith %}
{% endfilter %}
{% set rows, own_quads, steps = range(tiling.rows), range(tiling.quads), range(tiling.step) %}
{% set weight_count = 4 * tiling.depth * tiling.quads %}
const int LANES = {{ tiling.lanes }}, SLICES = {{ tiling.slices }}, QUADS = {{ tiling.quads }}, STEP = {{ tiling.step }};
const int TAPS = {{ kernel[0] * kernel[1] }}, PLANE = {{ tiling.plane }}, ITEMS = LANES * SLICES / QUADS;
layout(local_size_x = {{ tiling.threads }}) in;
shared vec4 weights[{{ weight_count }}], taps[TAPS * QUADS], expanded[SLICES * QUADS * PLANE];

ivec2 pair(int sizes[2]) { return ivec2(sizes[0], sizes[1]); }

// The row and column of a pixel. Exact for so few, and far cheaper than an integer division.
ivec2 place_of(int pixel, int width) {
    int row = int((float(pixel) + 0.5) / float(width));
    return ivec2(row, pixel - row * width);
}

{% macro fetch(first) %}
  {% for i in steps %}
    {% for row in rows %}next{{ row }}_{{ i }} = x_quad(start{{ row }}, min({{ first }} + {{ i }}, depth_quads - 1)); {% endfor %}

  {% endfor %}
{% endmacro %}

void compute(int group) {
    uint id = gl_LocalInvocationID.x;
    int tile = group / tiles_deep, line = tile / tiles_across, image = line / tiles_down;
    ivec2 first = ivec2(line - image * tiles_down, tile - line * tiles_across) * pair(tile_sizes);
    // The patch lies within the image, so a tap outside it is one in the padding.
    ivec2 sides = pair(patch_sizes), origin = first * pair(strides) - pair(pads);
    ivec2 corner = clamp(origin, ivec2(0), ivec2(x_shape[1], x_shape[2]) - sides);
    int pixels = sides.x * sides.y;

    // While it multiplies, a thread has a `lane` of pixels and a `slice` of the sum.
    int lane = int(id % uint(LANES)), slice = int(id / uint(LANES));
{% for row in rows %}
    ivec2 at{{ row }} = corner + place_of(min(lane + {{ row }} * LANES, pixels - 1), sides.y);
    int start{{ row }} = x_row(image, at{{ row }}.x, at{{ row }}.y);
    vec4 {% for i in steps %}next{{ row }}_{{ i }}, {% endfor %}{% for j in own_quads %}sum{{ row }}_{{ j }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}
{{ fetch("slice * STEP") }}
    // Before and after, it has one `quad` of the channels, and is one of the ITEMS threads of that.
    int item = int(id / uint(QUADS)), own = int(id % uint(QUADS));
    int quad = (group - tile * tiles_deep) * QUADS + own, nearest = min(quad, quads - 1);
    between_Operands between_operands = between_fetch_operands(0, nearest);
    Operands operands = fetch_operands(0, nearest);
{% for share in range(0, weight_count, tiling.threads) %}
    vec4 weight{{ share }} = get4_point(min(item + {{ share }} / QUADS, point_shape[0] - 1), nearest);
{% endfor %}
    for (int tap = item; tap < TAPS; tap += ITEMS) taps[tap * QUADS + own] = get4_w(tap, nearest);
{% for share in range(0, weight_count, tiling.threads) %}
    {{ only_within(tiling.threads, share, weight_count) }}weights[id + {{ share }}u] = item + {{ share }} / QUADS < point_shape[0] ? weight{{ share }} : vec4(0);
{% endfor %}
    barrier();

    for (int k = slice * STEP; k < depth_quads && lane < pixels; k += SLICES * STEP) {
{% for i in steps %}
        vec4 {% for row in rows %}a{{ row }}_{{ i }} = next{{ row }}_{{ i }}{{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}
        if (k + SLICES * STEP < depth_quads) {
{{ fetch("k + SLICES * STEP") }}        }
{% for i in steps %}
        if (k + {{ i }} < depth_quads) {
            vec4 b;
  {% for channel in range(4) %}
    {% for j in own_quads %}
            b = weights[4 * QUADS * k + {{ (4 * i + channel) * tiling.quads + j }}];{% for row in rows %} sum{{ row }}_{{ j }} += a{{ row }}_{{ i }}[{{ channel }}] * b;{% endfor %}

    {% endfor %}
  {% endfor %}
        }
{% endfor %}
    }
{% for row in rows %}
  {% for j in own_quads %}
    expanded[(slice * QUADS + {{ j }}) * PLANE + lane + {{ row }} * LANES] = sum{{ row }}_{{ j }};
  {% endfor %}
{% endfor %}
    barrier();

    // The slices are added in a fixed order, so that results repeat.
    for (int place = own * PLANE + item; place < own * PLANE + pixels; place += ITEMS) {
        vec4 total = expanded[place];
        for (int other = 1; other < SLICES; other++) total += expanded[other * QUADS * PLANE + place];
        expanded[place] = between_finish(total, between_operands);
    }
    barrier();

    if (quad >= quads) return;
    ivec2 extent = min(pair(tile_sizes), pair(output_sizes) - first);
    for (int pixel = item; pixel < extent.x * extent.y; pixel += ITEMS) {
        ivec2 at = place_of(pixel, extent.y), window = origin - corner + at * pair(strides);
        vec4 sums = vec4(0);
        for (int row = 0; row < {{ kernel[0] }}; row++) {
            int down = window.x + row * dilations[0], across;
            bool inside;
{% for column in range(kernel[1]) %}
            across = window.y + {{ column }} * dilations[1];
            inside = uint(down) < uint(sides.x) && uint(across) < uint(sides.y);
            sums += (inside ? expanded[own * PLANE + down * sides.y + across] : vec4(0)) * taps[(row * {{ kernel[1] }} + {{ column }}) * QUADS + own];
{% endfor %}
        }
        at += first;
        store(((image * output_sizes[0] + at.x) * output_sizes[1] + at.y) * quads + quad, finish(sums, operands));
    }
}
