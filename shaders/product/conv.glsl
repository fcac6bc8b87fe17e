{# A convolution as a matrix product whose A, the patches of the input, is never written out.
   A row is an output pixel, a batch is a group, and the sum runs over taps and then channels.
   With fewer than four channels, as in a picture, only the first `lanes` of a quad are summed. #}
{% set axes = range(kernel | length) %}

// The patch's first pixel, which may lie in the padding, and where its channels would start.
struct Row { int start; {% for axis in axes %}int at{{ axis }}; {% endfor %}};

Row find_row(int group, int pixel) {
    Row row;
{% for axis in axes | reverse %}
    int line{{ axis }} = pixel / output_sizes[{{ axis }}];
    row.at{{ axis }} = (pixel - line{{ axis }} * output_sizes[{{ axis }}]) * strides[{{ axis }}] - pads[{{ axis }}];
    pixel = line{{ axis }};
{% endfor %}
    row.start = a_row(pixel, {% for axis in axes %}row.at{{ axis }}, {% endfor %}group);
    return row;
}

struct Depth { int tap; int quad; int offset; {% for axis in axes %}int step{{ axis }}; {% endfor %}};

Depth find_depth(int k) {
    Depth depth;
    // Exact for every depth that the kernel accepts, and far cheaper than an integer division.
    depth.tap = int((float(k) + 0.5) * inverse_channel_quads);
    depth.quad = k - depth.tap * channel_quads;
    depth.offset = 0;
    uint tap = uint(depth.tap);
{% for axis in axes | reverse %}
    depth.step{{ axis }} = int(tap{% if axis %} % {{ kernel[axis] }}u{% endif %}) * dilations[{{ axis }}];
    depth.offset += a_group{{ axis + 1 }}(depth.step{{ axis }});
    tap /= {{ kernel[axis] }}u;
{% endfor %}
    return depth;
}

{{ V }} load_a(Row row, Depth depth) {
    bool inside = true;
{% for axis in axes %}
    inside = inside && uint(row.at{{ axis }} + depth.step{{ axis }}) < uint(a_shape[{{ axis + 1 }}]);
{% endfor %}
    return inside ? {{ V }}(a_quad(row.start + depth.offset, depth.quad)) : {{ V }}(0);
}

{{ V }} load_b(int group, Depth depth, int lane, int quad) {
{% if a.ragged or lanes < 4 %}
    if (4 * depth.quad + lane >= b_shape[2]) return {{ V }}(0);
{% endif %}
    return {{ V }}(get4_b(group, depth.tap, 4 * depth.quad + lane, quad));
}

{# Spreading these fetches among the products measured 15% slower. #}
{% set spread_fetches = false %}
{% include "product/" + method %}
