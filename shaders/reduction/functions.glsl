{# What the reducing shaders are built from. #}

{# A `Fold` as the functions NAME_term, NAME_combine and NAME_finish. #}
{% macro fold_functions(name, fold) %}
{% set A = fold.type %}
{{ A }} {{ name }}_term({{ A }} value, {{ A }} centre) { return {{ fold.term }}; }
{{ A }} {{ name }}_combine({{ A }} a, {{ A }} b) { return {{ fold.combine }}; }
{{ A }} {{ name }}_finish({{ A }} total, {{ A }} centre, int count) { return {{ fold.finish }}; }
{% endmacro %}

{# A vector of four expressions, in which # stands for the lane. #}
{% macro lanewise(type, pattern) -%}
{{ type }}({% for lane in "xyzw" %}{{ pattern.replace("#", lane) }}{{ "" if loop.last else ", " }}{% endfor %})
{%- endmacro %}

{# NAME_join folds the first `used` terms of a quad into a total. The other lanes may hold NaN. #}
{% macro join_function(name, fold, quad_type) %}
{{ fold.type }} {{ name }}_join({{ fold.type }} total, {{ quad_type }} values, {{ fold.type }} centre, int used) {
  {% for lane in "xyzw" %}
    total = used > {{ loop.index0 }} ? {{ name }}_combine(total, {{ name }}_term({{ fold.to }}(values.{{ lane }}), centre)) : total;
  {% endfor %}
    return total;
}
{% endmacro %}

{# NAME_of_team combines one value from each member of a team, for those that want the result.
   A work group is `teams` teams of `members` threads.

   All of its threads must call the function, and only once: each use of this macro has shared
   memory of its own, written once before a barrier and only read after it. #}
{% macro team_function(name, type, teams, members) %}
{% set leaders = members if members <= 32 else 2 ** (members.bit_length() // 2) %}
shared {{ type }} {{ name }}_by_member[{{ teams * members }}];
{% if leaders < members %}
shared {{ type }} {{ name }}_by_leader[{{ teams * leaders }}];
{% endif %}
{{ type }} {{ name }}_of_team({{ type }} total, int team, int member, bool wanted) {
    int own = member * {{ teams }} + team;
    {{ name }}_by_member[own] = total;
    memoryBarrierShared();
    barrier();
{% if leaders < members %}
    if (member < {{ leaders }}) {
  {% for other in range(leaders, members, leaders) %}
        total = {{ name }}_combine(total, {{ name }}_by_member[own + {{ other * teams }}]);
  {% endfor %}
        {{ name }}_by_leader[own] = total;
    }
    memoryBarrierShared();
    barrier();
{% endif %}
{% set last = name ~ ("_by_leader" if leaders < members else "_by_member") %}
    if (wanted) {
        total = {{ last }}[team];
  {% for other in range(1, leaders) %}
        total = {{ name }}_combine(total, {{ last }}[team + {{ other * teams }}]);
  {% endfor %}
    }
    return total;
}
{% endmacro %}
