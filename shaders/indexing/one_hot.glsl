{% include "indexing/bounds" %}

// The output is (outer, depth, inner).
{{ T }} compute(int index) {
    int row = index / inner;
    int hot = within(to_index(to_int64(get_indices(row / depth * inner + index % inner))), depth);
    return get_values(int(hot == row % depth));
}
