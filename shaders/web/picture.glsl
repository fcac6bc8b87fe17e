{# What the player's conversions share. The tensor is one unpacked image, in an integer texture. #}
const ivec2 SIZE = ivec2({{ width }}, {{ height }});
const int CHANNELS = {{ channels }}, ROW = {{ row }};
// From one channel, row and column to the next.
const ivec3 STRIDES = ivec3({{ strides | join(", ") }});

// A tensor's channel c is (colour[components[c]] - mean[c]) / std[c].
uniform ivec4 components;
uniform vec4 mean, std;
uniform bool flip_y;

vec4 pixel(ivec2 at);

// A pixel of the image scaled bilinearly. WebGL's own filter does not take every format.
vec4 resampled(ivec2 size, ivec2 scaled, ivec2 at) {
    if (flip_y) at.y = scaled.y - 1 - at.y;
    if (size == scaled) return pixel(at);
    vec2 place = max((vec2(at) + 0.5) * vec2(size) / vec2(scaled) - 0.5, 0.0);
    ivec2 low = ivec2(place), high = min(low + 1, size - 1);
    vec2 share = place - vec2(low);
    vec4 near = mix(pixel(low), pixel(ivec2(high.x, low.y)), share.x);
    return mix(near, mix(pixel(ivec2(low.x, high.y)), pixel(high), share.x), share.y);
}
