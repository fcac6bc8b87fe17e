// One pass of a fold over x[line, step], a value at a time: for the types that fill no quads.
// The output is [chunks, lines].
{% from "reduction/functions" import fold_functions %}
{{ fold_functions("fold", fold) }}
{{ T }} compute(int index) {
    int line = index % x_shape[0], first = index / x_shape[0] * chunk;
    {{ fold.type }} total = get_neutral(0), centre = get_centres(line);
    for (int i = 0; i < min(chunk, steps - first); i++) {
        total = fold_combine(total, fold_term({{ fold.to }}(get_x(line, first + i)), centre));
    }
    return {{ to_output }}(fold_finish(total, centre, count));
}
