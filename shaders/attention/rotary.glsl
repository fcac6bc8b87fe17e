{# Rotary position embedding: pairs of a head's values turn by angles from the tables' row for the
   token's position. `rotated_x(row, quad, position)` is `x_quad(row, quad)` after that. #}
{% macro rotation(turn, inputs, names) %}
int position_of(int entry, int token) {
    int position = first_position{{ " + token" if turn.counts }};
  {% if "positions" in inputs %}
    position += to_index(get_positions(entry, token));
  {% endif %}
    // A position past the tables is reported by a check of its own.
    return clamp(position, 0, cosines_shape[0] - 1);
}
  {% for x in names %}

vec4 rotated_{{ x }}(int row, int quad, int position) {
    const int QUADS = {{ turn.pairs // 4 }};
    // Without a branch, no fetch waits for another.
    int turned = min(quad, 2 * QUADS - 1);
    vec4 own = {{ x }}_quad(row, quad);
    {% if turn.interleaved %}
    vec4 c = get4_cosines(position, turned >> 1), s = get4_sines(position, turned >> 1);
    vec4 across = vec4(-own.y, own.x, -own.w, own.z);
    vec4 result = (quad & 1) == 0 ? own * c.xxyy + across * s.xxyy : own * c.zzww + across * s.zzww;
    {% else %}
    bool is_first = quad < QUADS;
    int angles = is_first ? quad : turned - QUADS;
    vec4 other = {{ x }}_quad(row, is_first ? quad + QUADS : angles);
    vec4 result = own * get4_cosines(position, angles) + (is_first ? -other : other) * get4_sines(position, angles);
    {% endif %}
    return quad == turned ? result : own;
}
  {% endfor %}
{% endmacro %}
