// For each chunk of a line of x[outer, position, inner], the position of its extreme value. After
// the first pass, only the `candidates` that the pass before has left are looked at.
{% set narrowed = "candidates" in inputs %}

// Whether a value displaces the best of those before it. As in onnxruntime, a NaN never does, and
// is itself displaced unless it starts the line.
bool displaces({{ x.type }} value, {{ x.type }} best, int best_position) {
    if (!is_equal(best, best)) return best_position > 0;
    return {{ "is_less_equal" if last else "is_less" }}({{ "value, best" if smallest else "best, value" }});
}

{{ T }} compute(int index) {
    int inner = index % x_shape[2], row = index / x_shape[2], outer = row / chunks;
    int first = (row - outer * chunks) * {{ chunk }}, count = min({{ chunk }}, steps - first);
    int found = -1;
    {{ x.type }} best = {{ x.type }}(0);
    for (int done = 0; done < count; done += {{ batch }}) {
        // Past the chunk's end its last step is repeated, which changes nothing.
{% for i in range(batch) %}
        int position{{ i }} = first + min(done + {{ i }}, count - 1);
  {% if narrowed %}
        position{{ i }} = get_candidates((outer * steps + position{{ i }}) * x_shape[2] + inner);
  {% endif %}
{% endfor %}
{% for i in range(batch) %}
        {{ x.type }} value{{ i }} = get_x(outer, position{{ i }}, inner);
{% endfor %}
{% for i in range(batch) %}
        if (found < 0 || displaces(value{{ i }}, best, found)) {
            best = value{{ i }};
            found = position{{ i }};
        }
{% endfor %}
    }
    return {{ "found" if T == "int" else "to_int64(found)" }};
}
