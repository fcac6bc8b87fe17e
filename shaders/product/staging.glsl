{# For products that fetch a stage ahead. A fetch past the sum's end or in the padding goes elsewhere,
   and its value is dropped only when it is staged: a zero chosen any sooner would wait for the fetch. #}
{% set fetch_a = "fetch_a" if has_padding is defined else "load_a" %}

{% macro within(k) %}{{ k if whole_steps else "min(%s, depth_quads - 1)" % k }}{% endmacro %}

{# For a value of A, `place` is its row and depth. #}
{% macro or_zero(value, k, place="") -%}
  {% set conditions = ["is_inside(%s)" % place] if place and has_padding is defined else [] %}
  {% set conditions = conditions if whole_steps else conditions + [k ~ " < depth_quads"] %}
  {{- "%s ? %s : %s(0)" % (conditions | join(" && "), value, V) if conditions else value }}
{%- endmacro %}

{# The last share may be too small to give every thread a quad. #}
{% macro only_within(threads, share, count) -%}
  {% if share + threads > count %}if (id < {{ count - share }}u) {% endif %}
{%- endmacro %}
