// One pass of a fold, for four lines at a time. The output is [chunks, outer, lines].
//
// If the texels of x lie `along` the lines, it is x[line, position] and a step takes a quad from
// each line. Otherwise it is x[outer, position, line], and a step is one quad across the lines.
{% from "reduction/functions" import fold_functions, join_function, lanewise, team_function %}
{% set V = neutral.type4 %}
{{ fold_functions("fold", fold) }}
{{ join_function("fold", fold, x.type4) if along }}
{{ V }} fold_combine({{ V }} a, {{ V }} b) { return {{ lanewise(V, "fold_combine(a.#, b.#)") }}; }

// The total of every {{ members }}th step of a chunk, from `member` on.
{{ V }} fold_steps(int row, int quad, int member, {{ V }} centre) {
    int first = row / outers * chunk, end = first + min(chunk, steps - first);
    {{ V }} total = get4_neutral(0);
{% if along %}
    ivec4 line = min(4 * quad + ivec4(0, 1, 2, 3), lines - 1);
    ivec4 start = {{ lanewise("ivec4", "x_row(line.#)") }};
{% endif %}
    for (int at = first + member; at < end; at += {{ batch * members }}) {
        // A whole batch of fetches is under way before the first is waited for.
{% for i in range(batch) %}
  {% for lane in ("xyzw" if along else [""]) %}
        {{ x.type4 }} values{{ i }}{{ lane }} = {{ x.type4 }}(0);
  {% endfor %}
        if (at + {{ i * members }} < end) {
  {% if along %}
    {% for lane in "xyzw" %}
            values{{ i }}{{ lane }} = x_quad(start.{{ lane }}, at + {{ i * members }});
    {% endfor %}
  {% else %}
            values{{ i }} = get4_x(row % outers, at + {{ i * members }}, quad);
  {% endif %}
        }
{% endfor %}
        // It is folded by itself first, so that the large total is rounded less often.
        {{ V }} part = get4_neutral(0);
{% for i in range(batch) %}
        if (at + {{ i * members }} < end) {
  {% if along %}
            int used = x_shape[1] - 4 * (at + {{ i * members }});
            part = {{ lanewise(V, "fold_join(part.#, values%d#, centre.#, used)" % i) }};
  {% else %}
            part = fold_combine(part, {{ lanewise(V, "fold_term(%s(values%d.#), centre.#)" % (fold.to, i)) }});
  {% endif %}
        }
{% endfor %}
        total = fold_combine(total, part);
    }
    return total;
}

{{ T4 }} finished({{ V }} total, {{ V }} centre) {
    return {{ lanewise(T4, to_output ~ "(fold_finish(total.#, centre.#, count))") }};
}

{% if members == 1 %}
{{ T4 }} compute(int row, int quad) {
    {{ V }} centre = get4_centres(row % outers, quad);
    return finished(fold_steps(row, quad, 0, centre), centre);
}
{% else %}
layout(local_size_x = {{ teams * members }}) in;
{{ team_function("fold", V, teams, members) }}

// A team makes one texel. Neighbouring threads read neighbouring texels.
void compute(int group) {
    int thread = int(gl_LocalInvocationID.x);
  {% if along %}
    int team = thread / {{ members }}, member = thread % {{ members }};
  {% else %}
    int team = thread % {{ teams }}, member = thread / {{ teams }};
  {% endif %}
    // A team past the end repeats the last texel, since it must still reach the barriers.
    int texel = group * {{ teams }} + team, quads = (lines + 3) >> 2;
    int row = min(texel, texels - 1) / quads, quad = min(texel, texels - 1) - row * quads;
    {{ V }} centre = get4_centres(row % outers, quad);
    {{ V }} total = fold_of_team(fold_steps(row, quad, member, centre), team, member, member == 0);
    if (member == 0 && texel < texels) store(texel, finished(total, centre));
}
{% endif %}
