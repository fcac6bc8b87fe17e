// One value at a time: for float64, and for groups that do not fill whole texels.
const int KERNEL[RANK - 2] = int[]({{ kernel | join(", ") }});

{{ T }} compute(int at[RANK]) {
    int first_channel = at[1] / group_outputs * w_shape[1];
    {{ T }} sum = {{ T }}(0);
    for (int tap = 0; tap < w_shape[2]; tap++) {
        int source[RANK] = at;
        int rest = tap;
        bool inside = true;
{% for axis in range(kernel | length) | reverse %}
        source[{{ axis + 2 }}] = at[{{ axis + 2 }}] * strides[{{ axis }}] - pads[{{ axis }}] + rest % KERNEL[{{ axis }}] * dilations[{{ axis }}];
        inside = inside && uint(source[{{ axis + 2 }}]) < uint(x_shape[{{ axis + 2 }}]);
        rest /= KERNEL[{{ axis }}];
{% endfor %}
        if (!inside) continue;
        for (int channel = 0; channel < w_shape[1]; channel++) {
            source[1] = first_channel + channel;
            sum += {{ T }}(get_x(source)) * {{ T }}(get_w(at[1], channel, tap));
        }
    }
    return sum;
}
