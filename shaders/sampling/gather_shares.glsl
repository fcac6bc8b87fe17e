{# The last step of ConvTranspose. x is [batch, input pixel, tap, channel], and an output sums the
   pairs of pixel and tap that land on it. #}
{% include "sampling/channelwise" %}

{% set axes = range(kernel | length) %}

V value_at(int row, int channel) {
{% for axis in axes | reverse %}
    int at{{ axis }} = row % extents[{{ axis }}] + pads[{{ axis }}];
    row /= extents[{{ axis }}];
    // Negative padding leaves outputs that nothing lands on.
    if (at{{ axis }} < 0) return V(0);
{% endfor %}
    V sum = V(0);
    int pixel0 = 0, tap0 = 0;
{% for axis in axes %}
  {% set stride, dilation = strides[axis], dilations[axis] %}
  {# Without dilation, only every stride-th tap can land here. #}
  {% set step = stride if dilation == 1 else 1 %}
    for (int i{{ axis }} = 0; i{{ axis }} < {{ (kernel[axis] + step - 1) // step }}; i{{ axis }}++) {
        int k{{ axis }} = at{{ axis }} % {{ step }} + i{{ axis }} * {{ step }};
        int start{{ axis }} = at{{ axis }} - k{{ axis }} * {{ dilation }};
        int source{{ axis }} = max(start{{ axis }}, 0) / {{ stride }};
        int pixel{{ axis + 1 }} = pixel{{ axis }} * sizes[{{ axis }}] + source{{ axis }};
        int tap{{ axis + 1 }} = tap{{ axis }} * {{ kernel[axis] }} + k{{ axis }};
        if (source{{ axis }} * {{ stride }} == start{{ axis }} && source{{ axis }} < sizes[{{ axis }}] && k{{ axis }} < {{ kernel[axis] }})
{% endfor %}
            sum += read_x(row, pixel{{ axes | length }}, tap{{ axes | length }}, channel);
    {{ "}" * axes | length }}
    return sum;
}
