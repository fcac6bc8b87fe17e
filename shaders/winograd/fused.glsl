{# A whole convolution by F(2x2, 3x3). A work group takes TILES tiles of 2 x 2 pixels and QUADS quads
   of the outputs. It transforms their patches to B' d B on the way into shared memory, sums each of
   the 16 points in a team of its own, and transforms the sums back as A' m A.
   See `WinogradTiling` for the sizes. #}
{% include "elementwise/epilogue" %}
{% set t = tiling %}
{% set patch_shares, weight_shares = range(0, t.patch_rows, t.threads), range(0, t.weight_quads, t.threads) %}
const int ACROSS = {{ t.across }}, DOWN = {{ t.down }}, TILES = {{ t.tiles }}, QUADS = {{ t.tile_quads }}, STEP = {{ t.step }};
layout(local_size_x = {{ t.threads }}) in;

// A stage is the patches as [16][STEP][TILES], and then the weights as [16][4 * STEP][QUADS].
const int WEIGHTS_START = 16 * STEP * TILES;
shared vec4 scratch[{{ t.shared_quads }}];

// A tile's image, and its first pixel there.
struct Place { int image, y, x; };

Place find_place(int tile) {
    int line = tile / tiles_across, image = line / tiles_down;
    return Place(image, 2 * (line - image * tiles_down), 2 * (tile - line * tiles_across));
}

// Row i of B' d is one row of the patch, plus or minus another.
struct RowPair { int first, second; bool has_first, has_second; bvec4 has_column; };

RowPair find_rows(Place place, int i) {
    int top = place.y - pads[0], left = place.x - pads[1];
    int first = top + (i == 3 ? 1 : i), second = top + (i < 2 ? 2 : 2 * i - 3);
    return RowPair(
        image_row(place.image, first, left), image_row(place.image, second, left),
        uint(first) < uint(image_shape[1]), uint(second) < uint(image_shape[1]),
        lessThan(uvec4(left + ivec4(0, 1, 2, 3)), uvec4(image_shape[2])));
}

mat4 fetch_row(int start, bool exists, bvec4 has_column, int quad) {
{% if not whole_steps %}
    exists = exists && 4 * quad < image_shape[3];
{% endif %}
    return mat4(
{% for column in range(4) %}
        exists && has_column[{{ column }}] ? image_quad(start + image_group2({{ column }}), quad) : vec4(0){{ ");" if loop.last else "," }}
{% endfor %}
}

{% macro fetch_patches(first) %}
  {% for share in patch_shares %}
    {% set n = loop.index0 %}
    {{ "if (id < %du) " % (t.patch_rows - share) if share + t.threads > t.patch_rows }}{
        first{{ n }} = fetch_row(rows{{ n }}.first, rows{{ n }}.has_first, rows{{ n }}.has_column, {{ first }} + own_quad);
        second{{ n }} = fetch_row(rows{{ n }}.second, rows{{ n }}.has_second, rows{{ n }}.has_column, {{ first }} + own_quad);
    }
  {% endfor %}
{% endmacro %}

{% macro fetch_weights(first) %}
  {% for share in weight_shares %}
    {
        uint line = (id + {{ share }}u) / uint(QUADS);
        int quad = min(first_quad + int((id + {{ share }}u) % uint(QUADS)), quads - 1);
        next{{ loop.index0 }} = get4_weights(int(line / uint(4 * STEP)), 4 * {{ first }} + int(line % uint(4 * STEP)), quad);
    }
  {% endfor %}
{% endmacro %}

void compute(int group) {
    int group_line = group / groups_across;
    int first_tile = group_line * TILES, first_quad = (group - group_line * groups_across) * QUADS;
    // Threads zigzag between pairs of tiles, as in product/tiles.glsl.
    uint id = gl_LocalInvocationID.x;
    int x = int(id / 2u % uint(ACROSS)), y = int(id % 2u + id / uint(2 * ACROSS) % uint(DOWN / 2) * 2u);
    int point = int(id / uint(ACROSS * DOWN));

    int own_quad = int(id % uint(STEP)), own_tile = int(id / uint(STEP) % uint(TILES));
    Place place = find_place(min(first_tile + own_tile, tiles - 1));
{% for share in patch_shares %}
    int i{{ loop.index0 }} = int((id + {{ share }}u) / uint(STEP * TILES));
    RowPair rows{{ loop.index0 }} = find_rows(place, i{{ loop.index0 }});
    mat4 first{{ loop.index0 }}, second{{ loop.index0 }};
{% endfor %}
    vec4 {% for share in weight_shares %}next{{ loop.index0 }}{{ ";" if loop.last else ", " }}{% endfor %}

{% for i in range(t.rows) %}
    vec4 {% for j in range(t.quads) %}sum{{ i }}_{{ j }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor %}

{% endfor %}
{{ fetch_patches("0") }}{{ fetch_weights("0") }}
    for (int first = 0; first < depth_quads; first += STEP) {
{% for share in patch_shares %}
  {% set n = loop.index0 %}
        {{ "if (id < %du) " % (t.patch_rows - share) if share + t.threads > t.patch_rows }}{
            mat4 d = first{{ n }} + (i{{ n }} == 1 ? 1.0 : -1.0) * second{{ n }};
            int at = (4 * i{{ n }} * STEP + own_quad) * TILES + own_tile;
  {% for value in ("d[0] - d[2]", "d[1] + d[2]", "d[2] - d[1]", "d[1] - d[3]") %}
            scratch[at + {{ loop.index0 }} * STEP * TILES] = {{ value }};
  {% endfor %}
        }
{% endfor %}
{% for share in weight_shares %}
        scratch[WEIGHTS_START + int(id) + {{ share }}] = next{{ loop.index0 }};
{% endfor %}
        barrier();
        // The last round fetches its own stage again, which is cheaper than testing each fetch.
        int ahead = first + STEP < depth_quads ? first + STEP : first;
{{ fetch_patches("ahead") }}{{ fetch_weights("ahead") }}
{% for k in range(t.step) %}
        {
            vec4 b;
  {% for i in range(t.rows) %}
            vec4 a{{ i }} = scratch[(point * STEP + {{ k }}) * TILES + y + {{ i }} * DOWN];
  {% endfor %}
  {% for lane in range(4) %}
    {% for j in range(t.quads) %}
            b = scratch[WEIGHTS_START + (point * 4 * STEP + {{ 4 * k + lane }}) * QUADS + x + {{ j }} * ACROSS];
      {% for i in range(t.rows) %}
            sum{{ i }}_{{ j }} += a{{ i }}[{{ lane }}] * b;
      {% endfor %}
    {% endfor %}
  {% endfor %}
        }
{% endfor %}
        barrier();
    }

    // The teams meet as [16][TILES][ACROSS], once for each quad of a thread's. Then a thread
    // finishes the upper or the lower two pixels of a tile.
{% set jobs = range(0, 2 * t.tiles * t.across, t.threads) %}
    int column = int(id % uint(ACROSS));
{% for share in jobs %}
  {% set n = loop.index0 %}
    int tile{{ n }} = int((id + {{ share }}u) / uint(ACROSS) % uint(TILES)), lower{{ n }} = int((id + {{ share }}u) / uint(ACROSS * TILES));
    Place at{{ n }} = find_place(min(first_tile + tile{{ n }}, tiles - 1));
    bool exists{{ n }} = lower{{ n }} < 2 && first_tile + tile{{ n }} < tiles && at{{ n }}.y + lower{{ n }} < height;
    int pixel{{ n }} = (at{{ n }}.image * height + at{{ n }}.y + lower{{ n }}) * width + at{{ n }}.x;
{% endfor %}
    for (int j = 0; j < min({{ t.quads }}, (quads - first_quad + ACROSS - 1) / ACROSS); j++) {
        int quad = first_quad + j * ACROSS + column;
{% for share in jobs %}
  {% set n = loop.index0 %}
        bool has_left{{ n }} = exists{{ n }} && quad < quads, has_right{{ n }} = has_left{{ n }} && at{{ n }}.x + 1 < width;
        Operands left{{ n }} = fetch_operands(has_left{{ n }} ? pixel{{ n }} : 0, min(quad, quads - 1));
        Operands right{{ n }} = fetch_operands(has_right{{ n }} ? pixel{{ n }} + 1 : 0, min(quad, quads - 1));
{% endfor %}
        barrier();
{% for j in range(t.quads) %}
        if (j == {{ j }}) {
  {% for i in range(t.rows) %}
            scratch[(point * TILES + y + {{ i }} * DOWN) * ACROSS + x] = sum{{ i }}_{{ j }};
  {% endfor %}
        }
{% endfor %}
        barrier();
{% for share in jobs %}
  {% set n = loop.index0 %}
        if (has_left{{ n }}) {
            const int POINT = TILES * ACROSS;
            int at = 4 * lower{{ n }} * POINT + tile{{ n }} * ACROSS + column;
            float sign = lower{{ n }} == 0 ? 1.0 : -1.0;
  {% for c in range(4) %}
            vec4 m{{ c }} = scratch[at + {{ c }} * POINT] + sign * (scratch[at + {{ 4 + c }} * POINT] + scratch[at + {{ 8 + c }} * POINT]);
  {% endfor %}
            store(pixel{{ n }} * quads + quad, finish(m0 + m1 + m2, left{{ n }}));
            if (has_right{{ n }}) store((pixel{{ n }} + 1) * quads + quad, finish(m1 - m2 - m3, right{{ n }}));
        }
{% endfor %}
    }
}
