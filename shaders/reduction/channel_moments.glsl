// The moments of each channel of x[image, pixel, channel], over one chunk of the pixels. A team takes
// a quad of channels. The output is [image, chunk, sum or squares, channel].
{% set V = "vec4" %}
{% include "reduction/moments" %}

void compute(int group) {
    int team = int(gl_LocalInvocationID.x % {{ teams }}u), member = int(gl_LocalInvocationID.x / {{ teams }}u);
    int quads = (x_shape[2] + 3) >> 2, across = (quads + {{ teams - 1 }}) / {{ teams }};
    int row = group / across, image = row / chunks, quad = (group - row * across) * {{ teams }} + team;
    int first = (row - image * chunks) * chunk, end = min(first + chunk, x_shape[1]);

    Moments own = NO_VALUES;
    for (int at = first + member; at < end; at += {{ batch * members }}) {
        Moments part = NO_VALUES;
{% for i in range(batch) %}
        bool exists{{ i }} = at + {{ i * members }} < end;
        vec4 values{{ i }} = exists{{ i }} ? get4_x(image, at + {{ i * members }}, min(quad, quads - 1)) : vec4(0);
        part.count += float(exists{{ i }}), part.sum += values{{ i }};
{% endfor %}
        vec4 mean = part.sum / part.count;
{% for i in range(batch) %}
        if (exists{{ i }}) part.squares += (values{{ i }} - mean) * (values{{ i }} - mean);
{% endfor %}
        own = joined(own, part);
    }
    Moments total = of_team(own, float(end - first), team, member);
    if (member == 0 && quad < quads) {
        store(2 * row * quads + quad, total.sum);
        store((2 * row + 1) * quads + quad, total.squares);
    }
}
