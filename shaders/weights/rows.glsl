{# Columns of the weights as rows: those at the indices, or all. #}
{% include "indexing/bounds" %}
{% include "weights/" + reader %}

vec4 compute(int row, int quad) {
    int column = {{ "within(to_index(get_indices(row)), matrix_width)" if indices is defined else "row" }};
    if (column < 0) return vec4(0.0);
    Run run = fetch_run(quad, column >> 2);
    int lane = column & 3;
{% if reader == "gguf" %}
    return vec4({% for i in range(4) %}unscaled(run, {{ i }}, lane){{ "" if loop.last else ", " }}{% endfor %});
{% else %}
    return vec4({% for i in range(4) %}unscaled(run, {{ i }})[lane]{{ "" if loop.last else ", " }}{% endfor %}) * scale_of(run)[lane];
{% endif %}
}
