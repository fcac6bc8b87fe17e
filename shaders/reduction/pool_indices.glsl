// Where in x[image, channel, positions...] each window has its first maximum, as a flat index.
{% set rank = kernel | length %}
ivec2 compute(int at[RANK]) {
    int found = -1;
    {{ x.type }} best = {{ x.type }}(0);
    for (int tap = 0; tap < {{ taps }}; tap++) {
        int source[RANK] = at;
        int rest = tap;
        bool inside = true;
{% for axis in range(rank - 1, -1, -1) %}
        source[{{ axis + 2 }}] = at[{{ axis + 2 }}] * {{ strides[axis] }} - pads[{{ axis }}] + rest % {{ kernel[axis] }} * {{ dilations[axis] }};
        inside = inside && source[{{ axis + 2 }}] >= 0 && source[{{ axis + 2 }}] < x_shape[{{ axis + 2 }}];
        rest /= {{ kernel[axis] }};
{% endfor %}
        if (!inside) continue;
        {{ x.type }} value = get_x(source);
        // A NaN is the maximum, as it is for the pooled values.
        if (found < 0 || (is_equal(best, best) && !is_less_equal(value, best))) {
            best = value;
            found = at[0] * x_shape[1] + at[1];
{% for axis in (range(rank + 1, 1, -1) if column_major else range(2, rank + 2)) %}
            found = found * x_shape[{{ axis }}] + source[{{ axis }}];
{% endfor %}
        }
    }
    return to_int64(found);
}
