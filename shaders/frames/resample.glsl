// Pixel `at` of a picture of `size` that is scaled to `scaled`. The includer defines `pixel`.
// Positions are whole numbers of 1 / (2 * scaled) source pixels, so they are exact.
{% if blends %}
// A triangle filter: bilinear, or with `antialias` as wide as the picture shrinks.
vec4 resampled(ivec2 size, ivec2 scaled, ivec2 at) {
    ivec2 centre = (2 * at + 1) * size, reach = 2 * (antialias != 0 ? max(size, scaled) : scaled);
    ivec2 first = max(centre - reach + scaled, 0) / (2 * scaled);
    ivec2 last = min((centre + reach - scaled - 1) / (2 * scaled), size - 1);
    vec2 slope = 1.0 / vec2(reach);
    vec4 sum = vec4(0.0);
    float total = 0.0;
    for (int y = first.y; y <= last.y; y++) {
        vec4 row_sum = vec4(0.0);
        float row_total = 0.0;
        for (int x = first.x; x <= last.x; x++) {
            float weight = 1.0 - slope.x * float(abs((2 * x + 1) * scaled.x - centre.x));
            row_sum += weight * pixel(ivec2(x, y));
            row_total += weight;
        }
        float weight = 1.0 - slope.y * float(abs((2 * y + 1) * scaled.y - centre.y));
        sum += weight * row_sum;
        total += weight * row_total;
    }
    return sum / total;
}
{% else %}
// Between two labels or ids lies no third, so take the nearest.
{{ colour_type }} resampled(ivec2 size, ivec2 scaled, ivec2 at) {
    return pixel((2 * at + 1) * size / (2 * scaled));
}
{% endif %}
