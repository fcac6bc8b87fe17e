{# The largest pixel in each bin of each box. x is [batch, row, column, channel]. #}
{% include "sampling/channelwise" %}

// An edge of the box in whole pixels, with ties rounded away from zero.
int edge(int box, int column) {
    {{ x.type }} scaled = clamp(get_rois(box, column) * spatial_scale, -1e9, 1e9);
    return int(scaled) + int(2.0 * (scaled - trunc(scaled)));
}

// The first pixel of a bin along one axis, and how many it has.
ivec2 span(int box, int column, int bin, int count, int size) {
    int start = edge(box, column), extent = max(edge(box, column + 2) - start + 1, 1);
    float bin_size = divide(float(extent), float(count));
    ivec2 ends = ivec2(floor(float(bin) * bin_size), ceil(float(bin + 1) * bin_size));
    ends = clamp(start + ends, 0, size);
    return ivec2(ends.x, ends.y - ends.x);
}

V value_at(int row, int channel) {
    int box = row / (bins[0] * bins[1]), batch = to_int(get_rois(box, 0));
    ivec2 across = span(box, 1, row % bins[1], bins[1], x_shape[2]);
    ivec2 down = span(box, 2, row / bins[1] % bins[0], bins[0], x_shape[1]);
    int total = across.y * down.y;
    // A shader cannot raise an error, so what it cannot compute is NaN.
    if (total > most_samples || batch < 0 || batch >= x_shape[0]) return V(NAN);

    V largest = V(0);
    for (int i = 0; i < total; i++) {
        V value = read_x(batch, down.x + i / across.y, across.x + i % across.y, channel);
        largest = i == 0 ? value : maximum(largest, value);
    }
    return largest;
}
