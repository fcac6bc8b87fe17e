{# The grid is [batch, point, axis], with the last axis first and -1 and 1 at the image's edges. #}
{% set real = "double" if "double" in (x.type, grid.type) else "float" %}
{% set rank = x.rank - 2 %}
{% include "sampling/channelwise" %}

{% include "sampling/interpolate" %}

V value_at(int row, int channel) {
    int batch = row / grid_shape[1], point = row - batch * grid_shape[1];
    {{ real }} position[{{ rank }}];
    for (int axis = 0; axis < {{ rank }}; axis++) {
        // The fences keep each rounding in its place, which decides the nearest pixel at a tie.
        {{ real }} shifted = {{ real }}(get_grid(batch, point, {{ rank - 1 }} - axis)) + 1.0;
        {{ real }} scaled = fenced(fenced(shifted) * float(x_shape[axis + 1] - {{ align_corners }}));
        position[axis] = keep_nan(shifted, (scaled - {{ 1 - align_corners }}.0) * 0.5);
    }
    return interpolated(batch, position, channel);
}
