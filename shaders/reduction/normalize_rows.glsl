// Normalises the rows of operand0[row, position] in one dispatch. A team of threads holds a row in
// its registers, folds it for its centre and then for its factor, and writes the chain's results.
// The chain's inputs are the value, the centre, the factor and the other operands.
{% import "elementwise/chain" as chain %}
{% from "reduction/functions" import fold_functions, join_function, lanewise, team_function %}
layout(local_size_x = {{ teams * members }}) in;
{{ chain.function(expression) }}
{% set operands = inputs | list %}
{% for name, fold in folds %}
{{ fold_functions(name, fold) }}
{{ join_function(name, fold, "vec4") }}
{{ team_function(name, "float", teams, members) }}
{% endfor %}

void compute(int group) {
    int team = int(gl_LocalInvocationID.x) / {{ members }}, member = int(gl_LocalInvocationID.x) % {{ members }};
    int row = group * {{ teams }} + team, count = operand0_shape[1], quads = (count + 3) >> 2;
    // A team past the last row has nothing to hold, but must still reach the barriers.
    int held = row < operand0_shape[0] ? count : 0;

    // Every fetch is under way before the first is waited for.
{% for i in range(batch) %}
    int quad{{ i }} = member + {{ i * members }}, used{{ i }} = held - 4 * quad{{ i }};
  {% for name in operands %}
    {{ inputs[name].type4 }} {{ name }}_{{ i }} = {{ inputs[name].type4 }}(0);
  {% endfor %}
    if (used{{ i }} > 0) {
  {% for name in operands %}
        {{ name }}_{{ i }} = get4_{{ name }}(row, quad{{ i }});
  {% endfor %}
    }
{% endfor %}

    float centre = 0.0, factor, total;
{% for name, fold in folds %}
    total = {{ name }}_neutral;
  {% for i in range(batch) %}
    total = {{ name }}_join(total, operand0_{{ i }}, centre, used{{ i }});
  {% endfor %}
    {{ name }} = {{ name }}_finish({{ name }}_of_team(total, team, member, true), centre, count);
{% endfor %}

{% for i in range(batch) %}
  {% set call %}chain(operand0_{{ i }}.#, centre, factor{% for name in operands[1:] %}, {{ name }}_{{ i }}.#{% endfor %}){% endset %}
    if (used{{ i }} > 0) store(row * quads + quad{{ i }}, {{ lanewise(T4, call) }});
{% endfor %}
}
