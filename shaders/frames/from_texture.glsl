// One texel of a batch of images, packed along channels, from an application's textures.
// Each image fills a box (left, top, width, height); `fill` colours what lies around it.
{% for source in sources %}
uniform sampler2D source{{ loop.index0 }};
{% endfor %}

// Sampling an sRGB texture makes its values linear. This gives the stored ones back.
vec3 srgb_as_stored(vec3 linear) {
    vec3 curve = 1.055 * pow(max(linear, 1e-6), vec3(1.0 / 2.4)) - 0.055;
    return round(255.0 * mix(curve, 12.92 * linear, lessThan(linear, vec3(0.0031308)))) / 255.0;
}

// `kind` says whether the texture is grey, and whether it is sRGB.
vec4 pixel(sampler2D source, ivec2 size, bvec2 kind, ivec2 at) {
    vec4 colour = texelFetch(source, ivec2(at.x, flip_y != 0 ? size.y - 1 - at.y : at.y), 0);
    if (kind.y) colour.rgb = srgb_as_stored(colour.rgb);
    return kind.x ? colour.rrra : colour;
}

vec4 colour_at(sampler2D source, ivec2 size, bvec2 kind, ivec4 box, ivec2 at) {
{% if resized %}
    at -= box.xy;
    if (any(lessThan(at, ivec2(0))) || any(greaterThanEqual(at, box.zw))) return vec4(fill);
    // Bilinear between pixel centres. The position is a fraction of integers, so it is exact.
    ivec2 numerator = max((2 * at + 1) * size - box.zw, 0), denominator = 2 * box.zw;
    ivec2 low = numerator / denominator, rest = numerator - low * denominator;
    ivec2 high = min(low + sign(rest), size - 1);
    vec2 weight = vec2(rest) / vec2(denominator);
    vec4 above = mix(pixel(source, size, kind, low),
                     pixel(source, size, kind, ivec2(high.x, low.y)), weight.x);
    vec4 below = mix(pixel(source, size, kind, ivec2(low.x, high.y)),
                     pixel(source, size, kind, high), weight.x);
    return mix(above, below, weight.y);
{% else %}
    return pixel(source, size, kind, at);
{% endif %}
}

vec4 compute(int row, int quad) {
    int line = row / width, image = line / height;
    ivec2 at = ivec2(row - line * width, line - image * height);
    vec4 colour = vec4(0.0);
{% for is_grey, is_srgb in sources %}
  {% set i = loop.index0 %}
    if (image == {{ i }}) {
        colour = colour_at(
            source{{ i }}, ivec2(size{{ i }}[0], size{{ i }}[1]),
            bvec2({{ is_grey | lower }}, {{ is_srgb | lower }}),
            ivec4(box{{ i }}[0], box{{ i }}[1], box{{ i }}[2], box{{ i }}[3]), at);
    }
{% endfor %}
    vec4 values = vec4(0.0);
{% for component in components %}
    values[{{ loop.index0 }}] = (colour[{{ component }}] - mean[{{ loop.index0 }}]) / std[{{ loop.index0 }}];
{% endfor %}
    return values;
}
