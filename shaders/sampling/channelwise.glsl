{# The frame of a shader that treats all channels alike. The shader defines `value_at`, where `row`
   is the row-major index over the output's other axes. V and `read_x` stand for one channel, or for
   four, and `channel` then counts quads. #}
{% set V = x.type4 if x.quad_read else x.type %}
#define V {{ V }}
#define read_x {{ "get4_x" if x.quad_read else "get_x" }}
const int CHANNELS_AT_ONCE = {{ 4 if x.quad_read else 1 }};

V value_at(int row, int channel);

{% if x.quad_read %}
{% include "elementwise/epilogue" %}

{{ T4 }} compute(int row, int quad) { return finish(value_at(row, quad), row, quad); }
{% else %}
{{ T }} compute(int index) {
    int channels = x_shape[{{ x.rank - 1 }}];
    int plane = index / channel_stride, outer = plane / channels;
    return value_at(index + (outer - plane) * channel_stride, plane - outer * channels);
}
{% endif %}
