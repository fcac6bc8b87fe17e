// Joins what channel_moments.glsl found, over the chunks and the `group_size` channels of a group.
// A team does so for one channel. The output is [image, mean or inverse deviation, channel].
{% set V = "float" %}
{% include "reduction/moments" %}
shared vec2 found[4];

void compute(int group) {
    int team = int(gl_LocalInvocationID.x / {{ members }}u), member = int(gl_LocalInvocationID.x % {{ members }}u);
    int channels = parts_shape[3], quads = (channels + 3) >> 2, image = group / quads, quad = group - image * quads;
    int first_channel = min(4 * quad + team, channels - 1) / group_size * group_size;

    Moments own = NO_VALUES;
    for (int n = member; n < parts_shape[1] * group_size; n += {{ members }}) {
        int at = n / group_size, channel = first_channel + n - at * group_size;
        float count = float(min(chunk, pixels - at * chunk));
        own = joined(own, Moments(count, get_parts(image, at, 0, channel), get_parts(image, at, 1, channel)));
    }
    Moments total = of_team(own, float(pixels) * float(group_size), team, member);
    if (member == 0) found[team] = vec2(total.sum / total.count, inversesqrt(total.squares / total.count + epsilon));
    barrier();
    if (gl_LocalInvocationID.x == 0u) {
        store(2 * image * quads + quad, vec4(found[0].x, found[1].x, found[2].x, found[3].x));
        store((2 * image + 1) * quads + quad, vec4(found[0].y, found[1].y, found[2].y, found[3].y));
    }
}
