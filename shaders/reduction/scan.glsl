// Folds blocks of the lines of x[outer, position, inner]: each whole block for its `totals`, or else
// a block up to each position, on top of the running total that the blocks before it have `carried`.
{% from "reduction/functions" import fold_functions %}
{{ fold_functions("fold", fold) }}
{{ T }} compute(int index) {
    int inner = index % x_shape[2], row = index / x_shape[2];
    int outer = row / extent, position = row - outer * extent;
{% if totals %}
    int block = position, count = min({{ block }}, x_shape[1] - block * {{ block }});
{% else %}
  {% if reverse %}
    position = extent - 1 - position;
  {% endif %}
    int block = position / {{ block }}, count = position - block * {{ block }} + {{ 0 if exclusive else 1 }};
{% endif %}
    {{ fold.type }} total = get_neutral(0);
    for (int i = 0; i < count; i++) {
        total = fold_combine(total, {{ fold.to }}(get_x(outer, block * {{ block }} + i, inner)));
    }
{% if "carried" in inputs %}
    total = fold_combine(get_carried(outer, block, inner), total);
{% endif %}
    return {{ to_output }}(total);
}
