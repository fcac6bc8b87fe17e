// One texel of a batch of images, packed along channels, from an application's textures.
// Each image shows a region of a source in a box (left, top, width, height), and `fill` around it.
{% set prefix = "" if stored == "float" else "i" if stored == "int" else "u" %}
{% set colour_type, blends = prefix ~ "vec4", stored == "float" %}
{% for each in sources %}
uniform {{ "u" if each.holds_bits else prefix }}sampler2D{{ "Array" if each.is_array else "MS" if each.is_multisampled else "" }} source{{ loop.index0 }};
{% endfor %}

// Of the image that this invocation belongs to.
ivec4 region, box;
int source, layer;

// Drivers would keep a copy of `table` in slow memory, so read the uniforms where they lie.
void look_up(int image) {
    region = uniform_words[3 * image + 1];
    box = uniform_words[3 * image + 2];
    source = uniform_words[3 * image + 3].x;
    layer = uniform_words[3 * image + 3].y;
}

// Sampling an sRGB texture makes its values linear. This gives the stored ones back.
vec4 srgb_as_stored(vec4 colour) {
    vec3 curve = 1.055 * pow(max(colour.rgb, 1e-6), vec3(1.0 / 2.4)) - 0.055;
    curve = mix(curve, 12.92 * colour.rgb, lessThan(colour.rgb, vec3(0.0031308)));
    return vec4(round(255.0 * curve) / 255.0, colour.a);
}

{% for each in sources %}
  {% set fetch = "texelFetch(source%d, %s, #)" % (loop.index0, "ivec3(at, layer)" if each.is_array else "at") %}
{{ colour_type }} pixel{{ loop.index0 }}(ivec2 at) {
  {% for number in range(each.averaged_samples) %}
    {{ colour_type ~ " colour =" if loop.first else "colour +=" }} {{ "srgb_as_stored" if each.is_srgb else "uintBitsToFloat" if each.holds_bits else "" }}({{ fetch.replace("#", number | string) }});
  {% endfor %}
  {% if each.averaged_samples > 1 %}
    colour /= {{ each.averaged_samples }}.0;
  {% endif %}
    return {{ "colour.rrra" if each.is_grey else "colour" }};
}
{% endfor %}

{{ colour_type }} pixel(ivec2 at) {
    at = region.xy + ivec2(at.x, flip_y != 0 ? region.w - 1 - at.y : at.y);
{% for number in range(1, sources | length) %}
    if (source == {{ number }}) return pixel{{ number }}(at);
{% endfor %}
    return pixel0(at);
}

{% include "frames/resample" %}

{% set value_type = T4 if is_exact else "vec4" %}
{{ value_type }} colour_at(ivec2 at) {
{% if resized %}
    at -= box.xy;
    if (any(lessThan(at, ivec2(0))) || any(greaterThanEqual(at, box.zw))) return {{ value_type }}(fill);
    return {{ value_type }}(resampled(region.zw, box.zw, at));
{% else %}
    return {{ value_type }}(pixel(at));
{% endif %}
}

// `index` counts pixels from this launch's first.
{{ T4 }} channels_at(int index) {
    int line = index / width, image = line / height;
    look_up(image);
    {{ value_type }} colour = colour_at(ivec2(index - line * width, line - image * height));
    {{ value_type }} values = {{ value_type }}(0);
{% for component in components %}
  {% set c = loop.index0 %}
    values[{{ c }}] = {{ "colour[%d]" % component if is_exact else "(colour[%d] - mean[%d]) / std[%d]" % (component, c, c) }};
{% endfor %}
{% if output.dtype == "uint8" and not is_exact %}
    return uvec4(255.0 * clamp(values, 0.0, 1.0) + 0.5);
{% else %}
    return values;
{% endif %}
}

// Other launches write the pixels before `first_pixel` and from `end_pixel` on.
{% if compute_stage %}
layout(local_size_x = {{ invocations }}) in;
void compute(int group) {
    int index = group * {{ invocations }} + int(gl_LocalInvocationID.x);
    if (first_pixel + index < end_pixel) store(first_pixel + index, channels_at(index));
}
{% else %}
{{ T4 }} compute(int row, int quad) {
    if (row < first_pixel || row >= end_pixel) discard;
    // A discarded invocation may run on, and must stay within the table.
    return channels_at(clamp(row, first_pixel, end_pixel - 1) - first_pixel);
}
{% endif %}
