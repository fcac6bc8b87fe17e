{# One step of an RNN, GRU or LSTM, for every direction, batch entry and hidden unit.

   A unit's gates lie side by side in a quad, so one fetch serves them all. Its result is a quad
   too: (hidden state, cell state, output, 0). A GRU that resets before its matrix product needs
   every unit's reset gate first, so its "gates" pass writes (reset state, update gate, 0, 0) and
   its "candidate" pass reads those as `reset` and `update`. #}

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

{{ T4 }} next_state(int row) {
    int units = hidden_shape[2], batch = hidden_shape[1];
    int unit = row % units, entry = row / units % batch, direction = row / units / batch;
    int time = times[direction], steps = get_lengths(entry);
    {{ T }} h = get_hidden(direction, entry, unit);
    {{ T }} c = {{ "get_cell(direction, entry, unit)" if kind == "lstm" else T ~ "(0)" }};
    // Past its own length an entry keeps its state and puts out zeros.
    if (time >= steps) return steps == 0 ? {{ T4 }}(0) : {{ T4 }}(h, c, 0, 0);

    {{ T4 }} recurrent = get4_recurrent_bias(direction, unit, 0);
    for (int k = 0; k < units; k++) {
        {{ T }} factor = get_{{ "reset" if kind == "candidate" else "hidden" }}(direction, entry, k);
        recurrent += factor * get4_weights(direction, k, unit, 0);
    }
    {{ T4 }} fed = get4_projected(time, entry, direction, unit, 0) + get4_bias(direction, unit, 0);
    {{ T4 }} gates = fed + recurrent;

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
    {{ T }} keep = get_update(direction, entry, unit);
    h = (1.0 - keep) * activation1(direction, clipped(gates.z)) + keep * h;
{% else %}
    // ONNX orders the gates update, reset, candidate.
    {{ T }} keep = activation0(direction, clipped(gates.x));
    {{ T }} recall = activation0(direction, clipped(gates.y));
  {% if kind == "gru" %}
    h = (1.0 - keep) * activation1(direction, clipped(fed.z + recall * recurrent.z)) + keep * h;
  {% endif %}
{% endif %}
    return {{ T4 }}({{ "recall * h, keep, 0, 0" if kind == "gates" else "h, c, h, 0" }});
}

{% if output.lanes == 4 %}
{{ T4 }} compute(int row, int quad) { return next_state(quad); }
{% else %}
{{ T }} compute(int index) { return next_state(index >> 2)[index & 3]; }
{% endif %}
