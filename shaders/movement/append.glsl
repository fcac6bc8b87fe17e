{# A cache with the tokens as its first axis: `start` tokens of the past, the new ones, then zeros.
   Inputs are (token, batch entry, head, values). With `lengths`, each entry has a start of its own. #}
{% from "attention/rotary" import rotation %}
{% if turn %}{{ rotation(turn, inputs, ["new"]) }}{% endif %}

{{ T4 }} compute(int row, int texel) {
    int quads = new_shape[3] >> 2, line = texel / quads, quad = texel - line * quads;
    int head = line % new_shape[2], entry = line / new_shape[2] % new_shape[1];
    int token = line / (new_shape[2] * new_shape[1]);
    int step = token - {{ "(get_lengths(entry) + 1 - new_shape[0])" if "lengths" in inputs else "start" }};
{% if "past" in inputs %}
    if (step < 0) return get4_past(token, entry, head, quad);
{% elif writes_part %}
    keeps_texel = step < 0;
    if (keeps_texel) return {{ T4 }}(0);
{% endif %}
    if (step >= new_shape[0]) return {{ T4 }}(0);
{% if turn %}
    return rotated_new(new_row(step, entry, head), quad, position_of(entry, step));
{% else %}
    return get4_new(step, entry, head, quad);
{% endif %}
}
