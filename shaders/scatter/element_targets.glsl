{% include "indexing/bounds" %}

// The row-major position in the data that each index names; -1 if it is outside.
int compute(int at[RANK]) {
    int along = within(to_index(get_indices(at)), extents[{{ axis }}]), position = 0;
    at[{{ axis }}] = along;
    for (int axis = 0; axis < RANK; axis++) position = position * extents[axis] + at[axis];
    return along < 0 ? -1 : position;
}
