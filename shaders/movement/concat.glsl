{# Joins the inputs, each seen as (outer, along), along their second group of axes. By `unit`:
     "values"  one value at a time;
     "lanes"   likewise, into texels packed along the joined axis;
     "quads"   texels packed along the joined axis, each of which comes from a single input;
     "rows"    texels packed along another axis, which is the inputs' third group.
   Input k starts at starts[k], and the last one ends at `extent`. #}
{% set whole_texels = unit == "quads" or unit == "rows" %}
{{ T4 if whole_texels else T }} joined(int outer, int along, int quad) {
{% for name in inputs %}
    {% if not loop.last %}if (along < starts[{{ loop.index }}]) {% endif -%}
    return get{{ "4" if whole_texels }}_{{ name }}(outer, along - starts[{{ loop.index0 }}]{{ ", quad" if unit == "rows" }});
{% endfor %}
}

{% if unit == "values" %}
{{ T }} compute(int index) { return joined(index / extent, index % extent, 0); }
{% elif unit == "lanes" %}
{{ T4 }} compute(int row, int quad) {
    {{ T4 }} values;
    for (int lane = 0; lane < 4; lane++) {
        values[lane] = joined(row, min(4 * quad + lane, extent - 1), 0);
    }
    return values;
}
{% elif unit == "quads" %}
{{ T4 }} compute(int row, int quad) { return joined(row, quad, 0); }
{% else %}
{{ T4 }} compute(int row, int quad) { return joined(row / extent, row % extent, quad); }
{% endif %}
