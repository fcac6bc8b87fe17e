// Four values of a model's input, from a page's texture.
{% include "web/picture" %}

uniform sampler2D source;
out uvec4 stored;

vec4 pixel(ivec2 at) { return texelFetch(source, at, 0); }

uint bits_at(int index) {
    ivec3 at = index / STRIDES % ivec3(CHANNELS, SIZE.yx);
    vec4 colour = resampled(textureSize(source, 0), SIZE, at.zy);
    float value = (colour[components[at.x]] - mean[at.x]) / std[at.x];
{% if dtype == "uint8" %}
    return uint(255.0 * clamp(value, 0.0, 1.0) + 0.5);
{% elif dtype == "float16" %}
    return packHalf2x16(vec2(value, 0.0));
{% else %}
    return floatBitsToUint(value);
{% endif %}
}

void main() {
    int first = 4 * (int(gl_FragCoord.y) * ROW + int(gl_FragCoord.x));
    stored = uvec4(bits_at(first), bits_at(first + 1), bits_at(first + 2), bits_at(first + 3));
}
