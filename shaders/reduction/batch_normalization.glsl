// BatchNormalization with given statistics, in the type A. A texel of the output is either four
// channels of a pixel, or the next four values, among which the channel changes every `inner`.
{% from "reduction/functions" import lanewise %}
{{ A }} normalized({{ A }} value, {{ A }} mean, {{ A }} variance, {{ A }} scale, {{ A }} bias) {
    return (value - mean) * (scale * inversesqrt(variance + {{ A }}(epsilon))) + bias;
}

{% if x.quad_read %}
  {% with V = "vec4" %}{% include "elementwise/epilogue" %}{% endwith %}

{{ T4 }} compute(int row, int quad) {
    vec4 values = get4_x(row, quad);
  {% if mean.quad_read %}
    vec4 mean = get4_mean(quad), variance = get4_variance(quad);
    vec4 scale = get4_scale(quad), bias = get4_bias(quad);
  {% else %}
    ivec4 channel = (4 * quad + ivec4(0, 1, 2, 3)) / inner % mean_shape[0];
    vec4 mean, variance, scale, bias;
    {% set parameters = ("mean", "variance", "scale", "bias") %}
    if (channel == channel.xxxx) {
    {% for name in parameters %}
        {{ name }} = vec4(get_{{ name }}(channel.x));
    {% endfor %}
    } else {
    {% for name in parameters %}
        {{ name }} = {{ lanewise("vec4", "get_%s(channel.#)" % name) }};
    {% endfor %}
    }
  {% endif %}
    values = {{ lanewise("vec4", "normalized(values.#, mean.#, variance.#, scale.#, bias.#)") }};
    return finish(values, row, quad);
}
{% else %}
{{ T }} compute(int index) {
    int channel = index / inner % mean_shape[0];
    return {{ T }}(normalized({{ A }}(get_x(index)), {{ A }}(get_mean(channel)), {{ A }}(get_variance(channel)),
        {{ A }}(get_scale(channel)), {{ A }}(get_bias(channel))));
}
{% endif %}
