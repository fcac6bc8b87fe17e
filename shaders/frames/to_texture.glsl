// One pixel of an application's texture, from a tensor viewed as height x width x channels.
// Rows are numbered as if their length were a power of two, so that few widths need compiling.
// What is written past a row's real end falls outside the texture, and OpenGL drops it.
vec4 compute(int row, int texel) {
    int column = texel % {{ output.width }}, line = texel / {{ output.width }};
    vec4 colour = vec4(0.0, 0.0, 0.0, 1.0);
    if (column >= x_shape[1]) return colour;
    if (flip_y != 0) line = x_shape[0] - 1 - line;
{% for component in components %}
  {% set c = loop.index0 %}
    colour[{{ component }}] = to_float(get_x(line, column, {{ c }})){{ " / 255.0" if x.dtype == "uint8" else "" }} * std[{{ c }}] + mean[{{ c }}];
{% endfor %}
    return {{ "colour.rrra" if is_grey else "colour" }};
}
