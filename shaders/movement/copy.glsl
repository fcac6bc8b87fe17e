// The accessors do the work: this reads any view in any layout and writes any layout.
{% if x.quad_read %}
{{ T4 }} compute(int row, int quad) { return get4_x(row, quad); }
{% else %}
{{ T }} compute(int index) { return get_x(index); }
{% endif %}
