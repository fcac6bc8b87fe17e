{# Means and variances in one reading of the values. `Moments` of parts can be joined without the
   cancellation of E[x^2] - E[x]^2, since each part's squares are taken about its own mean. #}
{% from "reduction/functions" import team_function %}
layout(local_size_x = {{ teams * members }}) in;
struct Moments { float count; {{ V }} sum, squares; };
const Moments NO_VALUES = Moments(0.0, {{ V }}(0), {{ V }}(0));

// The squares of a part's values about another mean.
{{ V }} squares_about(Moments part, {{ V }} mean) {
    {{ V }} offset = part.sum / part.count - mean;
    return part.count > 0.0 ? part.squares + part.count * offset * offset : {{ V }}(0);
}

Moments joined(Moments a, Moments b) {
    {{ V }} mean = (a.sum + b.sum) / (a.count + b.count);
    return Moments(a.count + b.count, a.sum + b.sum, squares_about(a, mean) + squares_about(b, mean));
}

{% for name in ("sum", "squares") %}
{{ V }} {{ name }}_combine({{ V }} a, {{ V }} b) { return a + b; }
{{ team_function(name, V, teams, members) }}
{% endfor %}

// Of a team's `count` values. Only its first member gets the squares.
Moments of_team(Moments own, float count, int team, int member) {
    {{ V }} sum = sum_of_team(own.sum, team, member, true);
    return Moments(count, sum, squares_of_team(squares_about(own, sum / count), team, member, member == 0));
}
