{# What a step of an RNN, GRU or LSTM does for one hidden unit, once it has its two products.

   A unit's gates lie side by side in a quad, so one fetch serves them all. Its state is a quad too:
   (hidden state, cell state, output, 0). A GRU that resets before its matrix product needs every
   unit's reset gate first. Its "gates" pass gives (reset state, update gate, hidden state, 0), and
   its "candidate" pass goes on from there. #}

{% macro activation(name, number) %}
  {% set alpha, beta = "alphas[%d]" % number, "betas[%d]" % number %}
  {% if name == "sigmoid" %}sigmoid_of(x)
  {%- elif name == "tanh" %}tanh_of(x)
  {%- elif name == "relu" %}maximum(x, {{ T }}(0))
  {%- elif name == "affine" %}{{ alpha }} * x + {{ beta }}
  {%- elif name == "leakyrelu" %}x < 0.0 ? {{ alpha }} * x : x
  {%- elif name == "thresholdedrelu" %}x > {{ alpha }} ? x : {{ T }}(0)
  {%- elif name == "scaledtanh" %}{{ alpha }} * tanh_of({{ beta }} * x)
  {%- elif name == "hardsigmoid" %}minimum(maximum({{ alpha }} * x + {{ beta }}, {{ T }}(0)), {{ T }}(1))
  {%- elif name == "elu" %}x < 0.0 ? {{ alpha }} * expm1_of(x) : x
  {%- elif name == "softsign" %}x / (1.0 + abs(x))
  {%- elif name == "softplus" %}softplus_of(x)
  {%- endif %}
{% endmacro %}

// The specification's f, g and h, which may differ between the two directions.
{% for first in activations[0] %}
{% set second, count = activations[-1][loop.index0], activations[0] | length %}
{{ T }} activation{{ loop.index0 }}(int direction, {{ T }} x) {
  {% if activations | length == 2 and (first != second or parametrized) %}
    if (direction == 1) return {{ activation(second, count + loop.index0) }};
  {% endif %}
    return {{ activation(first, loop.index0) }};
}
{% endfor %}

{{ T }} clipped({{ T }} x) {
    return {{ "minimum(maximum(x, %s(-threshold)), %s(threshold))" % (T, T) if clips else "x" }};
}

{% for kind in passes %}
{{ T4 }} after_{{ kind }}(int direction, int unit, {{ T4 }} state, {{ T4 }} fed, {{ T4 }} recurrent) {
    {{ T4 }} gates = fed + recurrent;
    {{ T }} h = state.{{ "z" if kind == "candidate" else "x" }}, c = {{ "state.y" if kind == "lstm" else T ~ "(0)" }};
  {% if kind == "rnn" %}
    h = activation0(direction, clipped(gates.x));
  {% elif kind == "lstm" %}
    // ONNX orders the gates input, output, forget, cell.
    {{ T4 }} peepholes = get4_peepholes(direction, unit, 0);
    {{ T }} admit = activation0(direction, clipped(gates.x{{ " + peepholes.x * c" if peeps }}));
    {% if input_forget %}
    {{ T }} keep = 1.0 - admit;
    {% else %}
    {{ T }} keep = activation0(direction, clipped(gates.z{{ " + peepholes.z * c" if peeps }}));
    {% endif %}
    c = keep * c + admit * activation1(direction, clipped(gates.w));
    {{ T }} emit = activation0(direction, clipped(gates.y{{ " + peepholes.y * c" if peeps }}));
    h = emit * activation2(direction, c);
  {% elif kind == "candidate" %}
    {{ T }} keep = state.y;
    h = (1.0 - keep) * activation1(direction, clipped(gates.z)) + keep * h;
  {% else %}
    // ONNX orders the gates update, reset, candidate.
    {{ T }} keep = activation0(direction, clipped(gates.x));
    {{ T }} recall = activation0(direction, clipped(gates.y));
    {% if kind == "gru" %}
    h = (1.0 - keep) * activation1(direction, clipped(fed.z + recall * recurrent.z)) + keep * h;
    {% endif %}
  {% endif %}
    return {{ T4 }}({{ "recall * h, keep, h, 0" if kind == "gates" else "h, c, h, 0" }});
}
{% endfor %}

// Past its own length an entry keeps its state and puts out zeros.
{{ T4 }} at_rest({{ T4 }} state, int length) { return length == 0 ? {{ T4 }}(0) : {{ T4 }}(state.xy, 0, 0); }

// Its first lane is what the recurrent weights are multiplied by.
{{ T4 }} state_of(int direction, int entry, int unit) {
{% if "state" in inputs %}
    return get4_state(direction, entry, unit, 0);
{% else %}
    return {{ T4 }}(get_hidden(direction, entry, unit), {{ "get_cell(direction, entry, unit)" if "cell" in inputs else 0 }}, 0, 0);
{% endif %}
}
