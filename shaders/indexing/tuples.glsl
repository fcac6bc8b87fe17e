{% include "indexing/bounds" %}

// The row-major position that a tuple of indices names in axes of `extents`; -1 if it is outside.
int position_of(int tuple) {
    int position = 0;
{% for axis in range(depth) %}
    int along{{ axis }} = within(to_index(get_indices(tuple, {{ axis }})), extents[{{ axis }}]);
    if (along{{ axis }} < 0) return -1;
    position = position * extents[{{ axis }}] + along{{ axis }};
{% endfor %}
    return position;
}
