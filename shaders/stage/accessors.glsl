{# The functions through which shaders read inputs and write the output. See `Access`. #}

{# A value from its bits: a uint, or a uvec2 for 64-bit types. #}
{% macro decode(x, bits) -%}
  {% if x.type == "double" %}packDouble2x32({{ bits }})
  {%- elif x.bits == 64 %}{{ x.type }}({{ bits }})
  {%- elif x.is_half %}decode_float16({{ bits }})
  {%- elif x.dtype == "float32" %}uintBitsToFloat({{ bits }})
  {%- elif x.kind == "float" %}decode_{{ x.dtype }}({{ bits }})
  {%- elif x.kind == "int" %}(int({{ bits }} << {{ 32 - x.bits }}) >> {{ 32 - x.bits }})
  {%- elif x.kind == "bool" %}({{ bits }} != 0u)
  {%- else %}({{ bits }} & {{ 2 ** x.bits - 1 }}u)
  {%- endif %}
{%- endmacro %}

{# What a texture's channels hold for a value. Narrow integers wrap, narrow floats round. #}
{% macro encode(x, value) -%}
  {# Drivers truncate when they store to a half-float texture, so round first. #}
  {% if x.format.code == "f2" and x.dtype == "float32" %}saturated_half({{ value }})
  {%- elif x.format.code == "f2" %}decode_float16(encode_float16({{ value }}))
  {%- elif x.native %}{{ value }}
  {%- elif x.is_half %}encode_float16(saturated_half({{ value }}))
  {%- elif x.dtype == "float32" %}floatBitsToUint({{ value }})
  {%- elif x.type == "double" %}unpackDouble2x32({{ value }})
  {%- elif x.bits == 64 %}uvec2({{ value }})
  {%- elif x.kind == "float" %}encode_{{ x.dtype }}({{ value }})
  {%- else %}(uint({{ value }}) & {{ 2 ** x.bits - 1 }}u)
  {%- endif %}
{%- endmacro %}

{# A width of 0 is a buffer texture's. #}
{% macro texel_at(x, texel) -%}
  {% if not x.width -%}
    {{ texel }}
  {%- elif x.width.bit_count() == 1 -%}
    ivec2({{ texel }} & {{ x.width - 1 }}, {{ texel }} >> {{ x.width.bit_length() - 1 }})
  {%- else -%}
    ivec2({{ texel }} % {{ x.width }}, {{ texel }} / {{ x.width }})
  {%- endif %}
{%- endmacro %}

{# The element at a position of the texture, counted in elements. #}
{% macro element_reader(x) %}
{% set n = x.name %}
{% if not x.format %}
{{ x.type }} {{ n }}_element(int position) {
    return {{ decode(x, ("uvec2(%s_bits[0], %s_bits[1])" % (n, n)) if x.bits == 64 else "uint(%s_bits[0])" % n) }};
}
{% else %}
{% set prefix = "" if x.native else "u" %}
  {% if x.inlined %}
{{ prefix }}vec4 {{ n }}_texel(int texel) {
    {{ n }}_from_write_texel(texel);
    {% if x.native %}
    // As `opaque` in elementwise/chain.glsl: no algebra may reach from one operator into the next.
    return intBitsToFloat(floatBitsToInt({{ n }}_from_output_texel) ^ (first_work_group >> 31));
    {% else %}
    return {{ n }}_from_output_texel ^ uint(first_work_group >> 31);
    {% endif %}
}
  {% else %}
uniform {{ prefix }}sampler{{ "2D" if x.width else "Buffer" }} {{ n }}_texture;
{{ prefix }}vec4 {{ n }}_texel(int texel) { return texelFetch({{ n }}_texture, {{ texel_at(x, "texel") }}{{ ", 0" if x.width else "" }}); }
  {% endif %}
{{ x.type }} {{ n }}_element(int position) {
  {% if x.packing != "none" %}
    position = position_in_{{ x.packing }}_layout(position, {{ n }}_packing[0], {{ n }}_packing[1]);
  {% endif %}
    {{ prefix }}vec4 texel = {{ n }}_texel(position >> {{ x.lanes // 2 }});
  {% if x.bits == 64 %}
    uvec2 stored = (position & {{ x.lanes - 1 }}) == 0 ? texel.xy : texel.zw;
  {% elif x.lanes == 1 %}
    {{ "float" if x.native else "uint" }} stored = texel.x;
  {% else %}
    {{ prefix }}vec2 pair = (position & 2) == 0 ? texel.xy : texel.zw;
    {{ "float" if x.native else "uint" }} stored = (position & 1) == 0 ? pair.x : pair.y;
  {% endif %}
    return {{ "stored" if x.native else decode(x, "stored") }};
}
{% endif %}
{% endmacro %}

{# How far the element with a row-major index within one group of axes is from the group's first. #}
{% macro group_offset(x, group) %}
{% set n, first = x.name, x.runs[:group] | sum %}
int {{ n }}_group{{ group }}(int index) {
    int offset = 0;
  {% for run in range(first + x.runs[group] - 1, first, -1) %}
    int outer{{ run }} = index / {{ n }}_sizes[{{ run - group - 1 }}];
    offset += (index - outer{{ run }} * {{ n }}_sizes[{{ run - group - 1 }}]) * {{ n }}_strides[{{ run }}];
    index = outer{{ run }};
  {% endfor %}
    return offset + index * {{ n }}_strides[{{ first }}];
}
{% endmacro %}

{% macro listed(pattern, count) -%}
  {% for i in range(count) %}{{ pattern.replace("#", i | string) }}{{ "" if loop.last else ", " }}{% endfor %}
{%- endmacro %}

{% macro reader(x) %}
{% set n, last = x.name, x.rank - 1 %}
{{ element_reader(x) }}
{% for group in range(x.rank) %}{{ group_offset(x, group) }}{% endfor %}
int {{ n }}_row({{ listed("int i#", last) }}) {
    return {{ n }}_offset{% for group in range(last) %} + {{ n }}_group{{ group }}(i{{ group }}){% endfor %};
}
{{ x.type }} get_{{ n }}({{ listed("int i#", x.rank) }}) {
    return {{ n }}_element({{ n }}_row({{ listed("i#", last) }}) + {{ n }}_group{{ last }}(i{{ last }}));
}
{{ x.type }} get_{{ n }}(int at[{{ x.rank }}]) { return get_{{ n }}({{ listed("at[#]", x.rank) }}); }
{% if x.quad_read %}
{{ x.type4 }} {{ n }}_quad(int row, int quad) {
    int left = {{ n }}_shape[{{ last }}] - 4 * quad;
  {% if x.quad_read in ("fetch", "straddle") %}
    {% set texel_type = "vec4" if x.native else "uvec4" %}
    {% set step = "quad" if x.runs[last] == 1 else "(%s_group%d(4 * quad) >> 2)" % (n, last) %}
    {{ texel_type }} stored = {{ n }}_texel((row >> 2) + {{ step }});
    {% if x.quad_read == "straddle" %}
    int skipped = row & 3;
    if (skipped != 0) {
        {{ texel_type }} next = {{ n }}_texel((row + 4 * quad + min(left, 4) - 1) >> 2);
        if (skipped == 1) stored = {{ texel_type }}(stored.yzw, next.x);
        else if (skipped == 2) stored = {{ texel_type }}(stored.zw, next.xy);
        else stored = {{ texel_type }}(stored.w, next.xyz);
    }
    {% endif %}
    {% if x.native %}
    vec4 values = stored;
    {% elif x.is_half %}
    vec4 values = decode_halves(stored);
    {% else %}
    {{ x.type4 }} values = {{ x.type4 }}({{ listed(decode(x, "stored[#]"), 4) }});
    {% endif %}
  {% elif x.quad_read == "splat" %}
    {{ x.type4 }} values = {{ x.type4 }}({{ n }}_element(row));
  {% else %}
    {{ x.type4 }} values;
    {% for lane in range(4) %}
    values[{{ lane }}] = {{ n }}_element(row + {{ n }}_group{{ last }}(4 * quad + min({{ lane }}, left - 1)));
    {% endfor %}
  {% endif %}
  {% if x.ragged %}
    // Unused lanes may hold NaN, so select: multiplying by 0 would not clear them.
    {% for lane in range(1, 4) %}
    values[{{ lane }}] = left > {{ lane }} ? values[{{ lane }}] : {{ x.type }}(0);
    {% endfor %}
  {% endif %}
    return values;
}
{{ x.type4 }} get4_{{ n }}({{ listed("int i#", x.rank) }}) {
    return {{ n }}_quad({{ n }}_row({{ listed("i#", last) }}), i{{ last }});
}
{% endif %}
{% endmacro %}
