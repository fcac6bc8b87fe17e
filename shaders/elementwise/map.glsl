{% import "elementwise/chain" as chain %}
{{ chain.function(expression) }}
{% if operand0.quad_read %}
{{ T4 }} compute(int row, int quad) {
{{ chain.of_quad(expression, inputs, T4) }}}
{% else %}
{{ T }} compute(int index) {
    return chain({% for name in inputs %}get_{{ name }}(index){{ "" if loop.last else ", " }}{% endfor %});
}
{% endif %}
