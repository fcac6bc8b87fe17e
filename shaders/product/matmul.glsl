{# A batched matrix product, for any tiling in this folder. `V` is the type of four sums. #}

// Where a row of A starts, and its zero point.
struct Row { int start, zero; };
Row find_row(int batch, int row) {
    return Row(a_row(batch, row), {{ "int(get_a_zero(batch * rows + row))" if a_zero is defined else 0 }});
}

// A place along the sum, counted in quads.
#define Depth int
Depth find_depth(int k) { return k; }

{{ V }} load_a(Row row, Depth k) { return {{ V }}(a_quad(row.start, k)){{ " - row.zero" if a_zero is defined else "" }}; }

{{ V }} load_b(int batch, Depth k, int lane, int quad) {
{% if a.ragged %}
    if (4 * k + lane >= b_shape[1]) return {{ V }}(0);
{% endif %}
    return {{ V }}(get4_b(batch, 4 * k + lane, quad)){{ " - ivec4(get4_b_zero(batch, quad))" if b_zero is defined else "" }};
}

{% set lanes = 4 %}
{% include "product/" + method %}
