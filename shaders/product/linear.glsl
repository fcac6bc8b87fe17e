{# Rows times weights of any format, for any tiling in this folder. #}
{% include "weights/" + reader %}

#define Row int
Row find_row(int batch, int row) { return a_row(row); }

#define Depth int
Depth find_depth(int k) { return k; }

vec4 load_a(Row row, Depth k) { return a_quad(row, k); }

Run fetch_b(Depth k, int quad) { return fetch_run(k, skipped_quads + quad); }

vec4 load_b(int batch, Depth k, int lane, int quad) {
    Run run = fetch_b(k, quad);
    return unscaled(run, lane) * scale_of(run);
}

{% set lanes = 4 %}
{% include "product/" + method %}
