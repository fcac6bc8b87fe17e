// One pixel of a region of a page's framebuffer, from a model's output.
{% include "web/picture" %}

uniform usampler2D source;
uniform ivec4 region;
out vec4 result;

float value_at(int index) {
    uint bits = texelFetch(source, ivec2(index / 4 % ROW, index / 4 / ROW), 0)[index % 4];
{% if dtype == "uint8" %}
    return float(bits) / 255.0;
{% elif dtype == "float16" %}
    return unpackHalf2x16(bits).x;
{% else %}
    return uintBitsToFloat(bits);
{% endif %}
}

vec4 pixel(ivec2 at) {
    vec4 colour = vec4(0.0, 0.0, 0.0, 1.0);
    for (int c = 0; c < CHANNELS; c++) {
        int index = c * STRIDES.x + at.y * STRIDES.y + at.x * STRIDES.z;
        colour[components[c]] = value_at(index) * std[c] + mean[c];
    }
    return CHANNELS == 1 && components[0] == 0 ? colour.rrra : colour;
}

void main() { result = resampled(SIZE, region.zw, ivec2(gl_FragCoord.xy) - region.xy); }
