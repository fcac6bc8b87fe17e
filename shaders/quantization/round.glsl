{# DynamicQuantizeLinear and back. Each work group finds the range for itself, which is quicker
   than a dispatch. Its `source` is x, or what runs without x have left of it: a texel of
   extremes for each SPAN. #}
const int THREADS = {{ threads }}, SPAN = {{ fetches }} * THREADS;
layout(local_size_x = {{ threads }}) in;
// The greatest value, and that of the negated ones. The range always includes 0.
shared vec2 reaches[THREADS];

vec2 wider(vec2 a, vec2 b) { return vec2(maximum(a.x, b.x), maximum(a.y, b.y)); }

vec2 reach_of(int first, int end) {
    int id = int(gl_LocalInvocationID.x);
    vec4 low = vec4(0.0), high = vec4(0.0);
    bool has_nan = false;
    for (int quad = first + id; quad < end; quad += SPAN) {
        for (int i = 0; i < SPAN; i += THREADS) {
            vec4 values = get4_source(0, min(quad + i, end - 1));
            low = min(low, values);
            high = max(high, values);
            has_nan = has_nan || is_nan(values.x) || is_nan(values.y) || is_nan(values.z) || is_nan(values.w);
        }
    }
    vec2 pair_low = min(low.xy, low.zw), pair_high = max(high.xy, high.zw);
    reaches[id] = has_nan ? vec2(NAN) : vec2(max(pair_high.x, pair_high.y), -min(pair_low.x, pair_low.y));
    barrier();
{% for step in (threads // 8, threads // 64, 1) %}
    if (id < {{ step }}) {
        vec2 reach = reaches[id];
        for (int i = 1; i < 8; i++) reach = wider(reach, reaches[id + i * {{ step }}]);
        reaches[id] = reach;
    }
    barrier();
{% endfor %}
    return reaches[0];
}

{% if x is defined %}
float rounded(float value, float scale, float zero) {
    return (clamp(round_even(divide(value, scale)) + zero, 0.0, 255.0) - zero) * scale;
}

void compute(int group) {
    vec2 reach = reach_of(0, source_quads);
    float scale = reach == vec2(0.0) ? 1.0 : divide(reach.x + reach.y, 255.0);
    float zero = clamp(round_even(divide(reach.y, scale)), 0.0, 255.0);
    int quad = group * THREADS + int(gl_LocalInvocationID.x);
    if (4 * quad >= x_shape[1]) return;
    vec4 values = get4_x(0, quad);
    store(quad, vec4({% for lane in "xyzw" %}rounded(values.{{ lane }}, scale, zero){{ "" if loop.last else ", " }}{% endfor %}));
}
{% else %}
void compute(int group) {
    vec2 reach = reach_of(group * SPAN, min((group + 1) * SPAN, source_quads));
    if (gl_LocalInvocationID.x == 0u) store(group, vec4(reach.x, -reach.y, 0.0, 0.0));
}
{% endif %}
