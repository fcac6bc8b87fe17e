{% include "indexing/tuples" %}

// data is (batch, indexed axes, inner).
{{ T }} compute(int index) {
    int tuple = index / data_shape[2], position = position_of(tuple);
    if (position < 0) return {{ T }}(0);
    return get_data(tuple / tuples_per_batch, position, index - tuple * data_shape[2]);
}
