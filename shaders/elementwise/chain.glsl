{# An `Expression` as the function `chain`, and calls of it on the inputs operand0, operand1, ... #}

{% macro function(expression) %}
// The same value, out of the optimiser's sight: it cannot know that the uniform is not negative.
// Not `+`, which NVIDIA's driver 580 miscompiles in one tiled kernel: see docs/architecture.md.
float opaque(float value) { return intBitsToFloat(floatBitsToInt(value) ^ (first_work_group >> 31)); }
  {% if "double" in (expression.parameter_types + expression.statements) | join %}
double opaque(double value) { return packDouble2x32(unpackDouble2x32(value) ^ uint(first_work_group >> 31)); }
  {% endif %}
{{ expression.result_type }} chain(
  {%- for type in expression.parameter_types %}{{ type }} value{{ loop.index0 }}{{ "" if loop.last else ", " }}{% endfor -%}
) {
  {% for statement in expression.statements %}
    {{ statement }}
  {% endfor %}
}
{% endmacro %}

{# Statements that return the chain's results for one quad. #}
{% macro of_quad(expression, inputs, result_type) %}
  {% set count = expression.parameter_types | length %}
  {% for i in range(count) %}
    {{ inputs["operand%d" % i].type4 }} operand{{ i }} = get4_operand{{ i }}(row, quad);
  {% endfor %}
    return {{ result_type }}(
  {% for lane in range(4) %}
        chain({% for i in range(count) %}operand{{ i }}[{{ lane }}]{{ "" if loop.last else ", " }}{% endfor %}){{ ");" if loop.last else "," }}
  {% endfor %}
{% endmacro %}
