{# `finish` applies a kernel's fused elementwise operators to a quad of its sums, of type `V`. #}
{% import "elementwise/chain" as chain %}
{{ chain.function(epilogue) }}
{{ T4 }} finish({{ V }} operand0, int row, int quad) {
{{ chain.of_quad(epilogue, inputs, T4, first=1) }}}
