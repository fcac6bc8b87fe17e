{% include "indexing/bounds" %}

// data is (outer, indexed axis, inner), and the output (outer, indices, inner).
{% if data.quad_read %}
{{ T4 }} compute(int row, int quad) {
    int along = within(to_index(get_indices(row % indices_shape[0])), data_shape[1]);
    if (along < 0) return {{ T4 }}(0);
    return get4_data(row / indices_shape[0], along, quad);
}
{% else %}
{{ T }} compute(int index) {
    int row = index / data_shape[2];
    int along = within(to_index(get_indices(row % indices_shape[0])), data_shape[1]);
    if (along < 0) return {{ T }}(0);
    return get_data(row / indices_shape[0], along, index - row * data_shape[2]);
}
{% endif %}
