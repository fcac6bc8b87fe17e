{% include "indexing/bounds" %}

// data is (outer, indexed axis, inner). The indices differ from it only in the middle.
{{ T }} compute(int index) {
    int along = within(to_index(get_indices(index)), data_shape[1]);
    if (along < 0) return {{ T }}(0);
    return get_data(index / (count * data_shape[2]), along, index % data_shape[2]);
}
