// One pixel of a region of an application's frame, from a tensor viewed as height x width x channels.
// Rows are numbered as if their length were a power of two, so that few widths need compiling.
// What is written past a row's real end falls outside the texture, and OpenGL drops it.
{% set colour_type = "vec4" %}
vec4 pixel(ivec2 at) {
    vec4 colour = vec4(0.0, 0.0, 0.0, 1.0);
{% for component in components %}
  {% set c = loop.index0 %}
    colour[{{ component }}] = to_float(get_x(at.y, at.x, {{ c }})){{ " / 255.0" if x.dtype == "uint8" else "" }} * std[{{ c }}] + mean[{{ c }}];
{% endfor %}
    return {{ "colour.rrra" if is_grey else "colour" }};
}

{% include "frames/resample" %}

vec4 compute(int row, int texel) {
    ivec2 at = ivec2(texel % {{ output.width }} - region[0], texel / {{ output.width }} - region[1]);
    if (at.x >= region[2]) return vec4(0.0);
    if (flip_y != 0) at.y = region[3] - 1 - at.y;
{% if resized %}
    vec4 colour = resampled(ivec2(x_shape[1], x_shape[0]), ivec2(region[2], region[3]), at);
{% else %}
    vec4 colour = pixel(at);
{% endif %}
{% if encodes_srgb %}
    // The driver's encoding undoes this, so that the values are stored as they are.
    vec3 curve = pow((max(colour.rgb, 0.0) + 0.055) / 1.055, vec3(2.4));
    colour.rgb = mix(curve, colour.rgb / 12.92, lessThan(colour.rgb, vec3(0.04045)));
{% endif %}
    return colour;
}
