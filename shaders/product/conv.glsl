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

struct Depth { int k; int tap; int quad; int offset; {% for axis in axes %}int step{{ axis }}; {% endfor %}};

Depth find_depth(int k) {
    Depth depth;
    depth.k = k;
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

bool is_inside(Row row, Depth depth) {
    bool inside = true;
{% for axis in axes %}
    inside = inside && uint(row.at{{ axis }} + depth.step{{ axis }}) < uint(a_shape[{{ axis + 1 }}]);
{% endfor %}
    return inside;
}

{{ V }} load_a(Row row, Depth depth) {
    return is_inside(row, depth) ? {{ V }}(a_quad(row.start + depth.offset, depth.quad)) : {{ V }}(0);
}

// In the padding it gives some other pixel, so that nothing has to wait for the fetch.
{{ V }} fetch_a(Row row, Depth depth) {
    return {{ V }}(a_quad(is_inside(row, depth) ? row.start + depth.offset : a_offset, depth.quad));
}

{{ V }} load_b(int group, Depth depth, int lane, int quad) {
{% if a.ragged or lanes < 4 %}
    int channel = 4 * depth.quad + lane, channels = a_shape[{{ a.rank - 1 }}];
    return channel < channels ? {{ V }}(get4_b(group, depth.tap * channels + channel, quad)) : {{ V }}(0);
{% else %}
    return {{ V }}(get4_b(group, 4 * depth.k + lane, quad));
{% endif %}
}

{% set has_padding = true %}
{% include "product/" + method %}
