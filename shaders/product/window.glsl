{# Where a depthwise convolution's window lies along one axis of the image. #}

{# Takes the axis off the end of the pixel's `index`, and sets `origin` to the window's first place. #}
{% macro start_along(axis, index, origin) -%}
    int outer{{ axis }} = {{ index }} / output_sizes[{{ axis }}];
    {{ origin }} = ({{ index }} - outer{{ axis }} * output_sizes[{{ axis }}]) * strides[{{ axis }}] - pads[{{ axis }}];
    {{ index }} = outer{{ axis }};
{%- endmacro %}

{# Finds the place `nearest` to tap `rest % size`, and clears `inside` if that tap is in the padding. #}
{% macro tap_along(axis, size, origin) -%}
    int at{{ axis }} = {{ origin }} + rest % {{ size }} * dilations[{{ axis }}];
    int nearest{{ axis }} = clamp(at{{ axis }}, 0, x_shape[{{ axis + 1 }}] - 1);
    inside = inside && at{{ axis }} == nearest{{ axis }};
{%- endmacro %}
