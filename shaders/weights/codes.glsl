{# Codes with scales and zero points: see `Format`, and dense.glsl for what a format defines.
   A texel of `codes` holds one 32-bit word of each of four columns. #}
{% set per_word = 32 // format.bits %}
{% set words = [run // per_word, 1] | max %}
{% set one_block = format.block % run == 0 and groups is not defined %}
const int BITS = {{ format.bits }}, PER_WORD = 32 / BITS;

{% macro parameter(name) -%}
  {% if format.span == 1 -%}
    vec4(get4_{{ name }}(block, quad))
  {%- else -%}
    vec4({% for lane in "xyzw" %}get_{{ name }}(block, band.{{ lane }}){{ "" if loop.last else ", " }}{% endfor %})
  {%- endif %}
{%- endmacro %}

struct Block { vec4 scale, zero; };

Block block_at(int k, int quad) {
{% if not whole_runs %}
    k = min(k, matrix_depth - 1);
{% endif %}
    int block = {{ "get_groups(k)" if groups is defined else "int(uint(k) / %du)" % format.block if format.block else 0 }};
{% if format.span > 1 %}
    ivec4 band = min(4 * quad + ivec4(0, 1, 2, 3), matrix_width - 1) / {{ format.span }};
{% endif %}
    return Block({{ parameter("scales") }}, {{ parameter("zeros") if zeros is defined else "vec4(%d.0)" % format.zero }});
}

// Code number `place` of each word, less the zero point.
vec4 steps_at(uvec4 words, int place, vec4 zero) {
    const uint MASK = (1u << BITS) - 1u;
{% if levels is defined %}
    ivec4 code = ivec4((words >> BITS * place) & MASK);
    return vec4(get_levels(code.x), get_levels(code.y), get_levels(code.z), get_levels(code.w)) - zero;
{% elif zeros is defined and zeros.kind == "float" %}
    return vec4((words >> BITS * place) & MASK) - zero;
{% else %}
    // Under the right exponent a code is a float already, which spares a shift and a conversion.
    int shift = BITS * place & 15;
    uint exponent = uint(150 - shift) << 23;
    uvec4 code = (words >> (BITS * place & 16)) & (MASK << shift);
    return uintBitsToFloat(code | exponent) - (uintBitsToFloat(exponent) + zero);
{% endif %}
}

struct Run { uvec4 words[{{ words }}]; Block block; int first, quad; };

Run fetch_run(int number, int quad) {
    Run run;
    run.first = {{ run }} * number;
    run.quad = quad;
    int word = int(uint(run.first) / uint(PER_WORD));
{% for i in range(words) %}
    run.words[{{ i }}] = get4_codes({{ "word + %d" % i if whole_runs else "min(word + %d, codes_shape[0] - 1)" % i }}, quad);
{% endfor %}
    run.block = block_at(run.first, quad);
    return run;
}

vec4 scale_of(Run run) { return {{ "run.block.scale" if one_block else "vec4(1.0)" }}; }

vec4 unscaled(Run run, int i) {
    uvec4 words = run.words[i / PER_WORD]{{ " >> BITS * (run.first & PER_WORD - 1)" if run < per_word else "" }};
{% if one_block %}
    return steps_at(words, i % PER_WORD, run.block.zero);
{% else %}
    Block block = block_at(run.first + i, run.quad);
    return steps_at(words, i % PER_WORD, block.zero) * block.scale;
{% endif %}
}
