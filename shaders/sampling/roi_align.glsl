{# Pools a grid of bilinear samples in each bin of each box. x is [batch, row, column, channel]. #}
{% set real, pair = x.type, "dvec2" if x.type == "double" else "vec2" %}
{% include "sampling/channelwise" %}

V sample_at(int batch, {{ pair }} at, int channel) {
    ivec2 size = ivec2(x_shape[2], x_shape[1]);
    if (!(at.x >= -1.0 && at.y >= -1.0 && at.x <= float(size.x) && at.y <= float(size.y))) return V(0);
    at = clamp(at, {{ pair }}(0), {{ pair }}(size - 1));
    ivec2 low = ivec2(at), high = min(low + 1, size - 1);
    {{ pair }} far = at - {{ pair }}(low), near = 1.0 - far;
    V a = near.y * near.x * read_x(batch, low.y, low.x, channel);
    V b = near.y * far.x * read_x(batch, low.y, high.x, channel);
    V c = far.y * near.x * read_x(batch, high.y, low.x, channel);
    V d = far.y * far.x * read_x(batch, high.y, high.x, channel);
    // ONNX's "max" is over the weighted corners, not over their sum.
    return {{ "a + b + c + d" if mode == "avg" else "maximum(maximum(a, b), maximum(c, d))" }};
}

{{ pair }} corner(int box, int first) {
    {{ pair }} scaled = {{ pair }}(get_rois(box, first), get_rois(box, first + 1)) * spatial_scale;
    const float shift = {{ 0.5 if half_pixel else 0.0 }};
    return {{ pair }}(fenced(fenced(scaled.x) - shift), fenced(fenced(scaled.y) - shift));
}

// Samples often lie just on the edge past which they count as 0, so every rounding here is ONNX's.
{{ real }} position({{ real }} start, {{ real }} bin_size, int bin, int number, {{ real }} count) {
    {{ real }} bin_start = fenced(start + fenced({{ real }}(bin) * bin_size));
    return bin_start + divide(({{ real }}(number) + 0.5) * bin_size, count);
}

V value_at(int row, int channel) {
    ivec2 bin = ivec2(row % bins[1], row / bins[1] % bins[0]);
    int box = row / (bins[0] * bins[1]), batch = to_index(get_batches(box));
    {{ pair }} start = corner(box, 0), extent = corner(box, 2) - start;
{% if not half_pixel %}
    extent = max(extent, 1.0);
{% endif %}
    // An exact quotient, because its ceiling is the number of samples.
    {{ pair }} bin_size = {{ pair }}(divide(extent.x, {{ real }}(bins[1])), divide(extent.y, {{ real }}(bins[0])));
    {{ pair }} counts = sampling_ratio > 0 ? {{ pair }}(sampling_ratio) : max(ceil(bin_size), 0.0);
    // A shader cannot raise an error, so what it cannot compute is NaN.
    if (!(counts.x * counts.y <= float(most_samples)) || batch < 0 || batch >= x_shape[0]) return V(NAN);

    int across = int(counts.x), total = int(counts.x * counts.y);
    V result = V(0);
    for (int i = 0; i < total; i++) {
        {{ real }} along_x = position(start.x, bin_size.x, bin.x, i % across, counts.x);
        {{ real }} along_y = position(start.y, bin_size.y, bin.y, i / across, counts.y);
        V value = sample_at(batch, {{ pair }}(along_x, along_y), channel);
        result = {{ "result + value" if mode == "avg" else "i == 0 ? value : maximum(result, value)" }};
    }
    return result{{ " / float(max(total, 1))" if mode == "avg" else "" }};
}
