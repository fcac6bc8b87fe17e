// The sums of 2 x 4 pixels in a pair of channels. Render target i has column i of the block, as
// (upper pixel's two channels, lower pixel's two channels).

// The padding fetches the nearest pixel and drops it, which is faster than a branch.
vec4 pixel(int image, int y, int x, int quad) {
    ivec2 nearest = clamp(ivec2(y, x), ivec2(0), ivec2(x_shape[1], x_shape[2]) - 1);
    vec4 value = vec4(get4_x(image, nearest[0], nearest[1], quad));
    return mix(vec4(0), value, bvec4(nearest == ivec2(y, x)));
}

// One tap's weights for both channels, such that `pixel * weights` is their two sums.
mat2x4 weights(ivec2 channels, int y, int x, int quad) {
    return mat2x4(get4_w(channels[0], y, x, quad), get4_w(channels[1], y, x, quad));
}

void compute(int block, int pair, out vec4 sums[4]) {
    int line = block / blocks_across, image = line / blocks_down;
    int top = 2 * (line - image * blocks_down) - pads[0];
    int left = 4 * (block - line * blocks_across) - pads[1];
    // Channels past the last repeat it.
    ivec2 channels = min(2 * pair + ivec2(0, 1), w_shape[0] - 1);
{% for column in range(4) %}
    sums[{{ column }}] = vec4(0);
{% endfor %}
    for (int quad = 0; quad < quads; quad++) {
        vec4 value;
{% for y in range(4) %}
  {% for x in range(3) if y < 3 %}
        mat2x4 w{{ y }}{{ x }} = weights(channels, {{ y }}, {{ x }}, quad);
  {% endfor %}
  {% for x in range(6) %}
        value = pixel(image, top + {{ y }}, left + {{ x }}, quad);
    {% for row in range(2) if 0 <= y - row < 3 %}
      {% for column in range(4) if 0 <= x - column < 3 %}
        sums[{{ column }}].{{ "zw" if row else "xy" }} += value * w{{ y - row }}{{ x - column }};
      {% endfor %}
    {% endfor %}
  {% endfor %}
{% endfor %}
    }
}
