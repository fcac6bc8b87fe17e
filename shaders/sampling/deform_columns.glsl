{# What each tap of DeformConv sees at each output pixel: [batch, channel, pixel, tap]. #}
{% set real, mode, padding = x.type, "linear", "zeros" %}
{% set rank = x.rank - 2 %}
{% include "sampling/channelwise" %}

{% include "sampling/interpolate" %}

V value_at(int row, int channel) {
    int pixels = offsets_shape[2], tap = row % taps, pixel = row / taps % pixels;
    int batch = row / taps / pixels;
    int entry = channel * CHANNELS_AT_ONCE / group_channels * taps + tap;
    {{ real }} position[{{ rank }}];
    for (int axis = {{ rank - 1 }}, rest = pixel; axis >= 0; axis--) {
        int regular = rest % extents[axis] * strides[axis] + tap % kernel[axis] * dilations[axis];
        position[axis] = float(regular - pads[axis]) + get_offsets(batch, entry * {{ rank }} + axis, pixel);
        rest /= extents[axis];
        tap /= kernel[axis];
    }
    return interpolated(batch, position, channel){{ " * get_mask(batch, entry, pixel)" if mask is defined else "" }};
}
