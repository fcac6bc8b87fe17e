{# Wraps a shader's `compute` function in uniforms, accessors and the stage's `main`.
   A program that is inlined in another leaves its texel in `output_texel`, and has no `main`. #}
{% from "stage/accessors" import encode, listed, texel_at %}
{% set texel_type = "vec4" if output.native else "uvec4" %}
{% set word, is_inlined = namespace(next=first_word), first_word > 0 %}
{% macro load(uniform, target) %}
  {% set bits = "uniform_words[%d].%s" % (word.next // 4, "xyzw"[word.next % 4]) %}
  {% set word.next = word.next + 1 %}
    {{ target }} = {{ "intBitsToFloat(%s)" % bits if uniform.is_float else bits }};
{% endmacro %}
{% set loads %}
  {% for uniform in uniforms %}
    {% if uniform.length is none %}{{ load(uniform, uniform.name) }}{% endif %}
    {% for i in range(uniform.length or 0) %}{{ load(uniform, "%s[%d]" % (uniform.name, i)) }}{% endfor %}
  {% endfor %}
{% endset %}
{% if not is_inlined %}
// All uniforms travel in one array, so that a dispatch sets them with one call.
uniform ivec4 uniform_words[{{ word_quads }}];
{% endif %}
{{ producers | join("\n") }}
{% for uniform in uniforms %}
{{ "float" if uniform.is_float else "int" }} {{ uniform.name }}{{ "" if uniform.length is none else "[%d]" % ([uniform.length, 1] | max) }};
{% endfor %}
void load_uniforms() {
{% for input in inputs.values() if input.inlined %}
    {{ input.name }}_from_load_uniforms();
{% endfor %}
{{ loads }}}

{% for text in accessors %}{{ text }}{% endfor %}

{% if entry == "coordinates" %}
const int RANK = {{ output.rank }};
{% endif %}
{% macro image(x, binding) %}
layout(binding = {{ binding }}, {{ x.format.image_qualifier }}) restrict writeonly uniform {{ "" if x.native else "u" }}image{{ "2D" if x.width else "Buffer" }} {{ x.name }}_image;
{%- endmacro %}
{% for x in other_outputs %}
{{ image(x, loop.index) }}
void store_{{ x.name }}(int texel, {{ x.type4 }} values) {
    imageStore({{ x.name }}_image, {{ texel_at(x, "texel") }}, {{ "" if x.native else "u" }}vec4({{ listed(encode(x, "values[#]"), 4) }}));
}
{% endfor %}
{% if writes_part %}
bool keeps_texel = false;
{% endif %}
{% if is_inlined %}
{{ texel_type }} output_texel;
void store_texel(int texel, {{ texel_type }} stored) { output_texel = stored; }
{% elif compute_stage %}
{{ image(output, 0) }}
void store_texel(int texel, {{ texel_type }} stored) {
    {{ "if (!keeps_texel) " if writes_part }}imageStore(output_image, {{ texel_at(output, "texel") }}, stored);
}
{% elif entry == "block" %}
layout(location = 0) out {{ texel_type }} targets[4];
{% else %}
{{ "layout(location = %d) " % location if location }}out {{ texel_type }} output_texel;
void store_texel(int texel, {{ texel_type }} stored) { output_texel = stored; }
{% endif %}
{% if entry in ("quad", "work_group") %}
void store(int texel, {{ T4 }} values) {
    store_texel(texel, {{ texel_type }}({{ listed(encode(output, "values[#]"), 4) }}));
}
{% endif %}

{{ body }}

{% if entry == "quad" %}
void write_texel(int texel) {
  {% if output.packing == "none" %}
    store(texel, compute(0, texel));
  {% else %}
    int quads = (output_packing[0] + 3) >> 2, row = texel / quads;
    store(texel, compute(row, texel - row * quads));
  {% endif %}
}
{% elif entry == "block" %}
void write_texel(int texel) {
    int quads = (output_packing[0] + 3) >> 2, row = texel / quads;
    {{ T4 }} values[4];
    compute(row, texel - row * quads, values);
  {% for target in range(4) %}
    targets[{{ target }}] = {{ texel_type }}({{ listed(encode(output, "values[%d][#]" % target), 4) }});
  {% endfor %}
}
{% elif entry != "work_group" %}
{{ T }} compute_at_index(int index) {
  {% if entry == "coordinates" %}
    int at[RANK];
    {% for axis in range(output.rank - 1, 0, -1) %}
    at[{{ axis }}] = index % output_shape[{{ axis }}];
    index /= output_shape[{{ axis }}];
    {% endfor %}
    at[0] = index;
    return compute(at);
  {% else %}
    return compute(index);
  {% endif %}
}

void write_texel(int texel) {
    {{ texel_type }} stored = {{ texel_type }}(0);
    for (int lane = 0; lane < {{ output.lanes }}; lane++) {
        int index = texel * {{ output.lanes }} + lane;
  {% if output.packing != "none" %}
        index = index_in_{{ output.packing }}_layout(index, output_packing[0], output_packing[1]);
  {% endif %}
        if (index >= 0 && index < output_size) {
            {{ T }} value = compute_at_index(index);
  {% if output.bits == 64 %}
            if (lane == 0) stored.xy = {{ encode(output, "value") }};
            else stored.zw = {{ encode(output, "value") }};
  {% else %}
            stored[lane] = {{ encode(output, "value") }};
  {% endif %}
        }
    }
    store_texel(texel, stored);
}
{% endif %}

{% if entry == "work_group" %}
void main() {
    load_uniforms();
    compute(first_work_group + int(gl_WorkGroupID.x));
}
{% elif not is_inlined %}
  {% if compute_stage %}
layout(local_size_x = {{ invocations }}) in;
  {% endif %}
void main() {
    load_uniforms();
  {% if compute_stage %}
    int texel = first_work_group * {{ invocations }} + int(gl_GlobalInvocationID.x){{ " + first_texel" if writes_part }};
  {% else %}
    int texel = int(gl_FragCoord.y) * {{ output.width }} + int(gl_FragCoord.x);
    {% if writes_part %}
    // A draw covers whole rows, whose other texels must keep their values.
    if (texel < first_texel || texel >= output_texels) discard;
    {% endif %}
  {% endif %}
    if (texel < output_texels) write_texel(texel);
  {% if writes_part and not compute_stage %}
    if (keeps_texel) discard;
  {% endif %}
}
{% endif %}
