{# `finish` applies a kernel's fused elementwise operators to a quad of its sums, of type `V`.
   Their other operands can be fetched long before, which hides the wait for them.
   In a kernel with two epilogues, the second's operands follow the first's `skipped_operands`. #}
{% import "elementwise/chain" as chain %}
{% set skipped = skipped_operands | default(0) %}
{% set numbers = range(skipped + 1, skipped + epilogue.parameter_types | length) %}
{{ chain.function(epilogue) }}
struct Operands {
{% for i in numbers %}
    {{ inputs["operand%d" % i].type4 }} operand{{ i }};
{% else %}
    bool none;
{% endfor %}
};

Operands fetch_operands(int row, int quad) {
    return Operands({% for i in numbers %}get4_operand{{ i }}(row, quad){{ "" if loop.last else ", " }}{% else %}true{% endfor %});
}

{{ T4 }} finish({{ V }} sums, Operands others) {
    return {{ T4 }}(
{% for lane in "xyzw" %}
        chain(sums.{{ lane }}{% for i in numbers %}, others.operand{{ i }}.{{ lane }}{% endfor %}){{ ");" if loop.last else "," }}
{% endfor %}
}

{{ T4 }} finish({{ V }} sums, int row, int quad) { return finish(sums, fetch_operands(row, quad)); }
