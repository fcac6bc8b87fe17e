{# What the register-tiled products share. See `Tiling` for the sizes. #}

{% macro declarations(tiling, V) %}
const int ACROSS = {{ tiling.across }}, DOWN = {{ tiling.down }}, SLICES = {{ tiling.slices }};
const int THREADS = ACROSS * DOWN * SLICES;
const int TILE_ROWS = {{ tiling.tile_rows }}, TILE_QUADS = {{ tiling.tile_quads }};
layout(local_size_x = {{ tiling.threads }}) in;
  {% if tiling.shared_quads %}
shared {{ V }} scratch[{{ tiling.shared_quads }}];
  {% endif %}

void emit(int batch, int row, int quad, {{ V }} sums) {
    if (row < rows && quad < quads) {
        row += batch * batch_rows;
        quad += batch * batch_quads;
        store(row * output_quads + quad, finish(sums, row, quad));
    }
}
{% endmacro %}

{# Finds the work group's tile and this thread's place in it, and clears its sums. #}
{% macro begin(tiling, V) %}
    int tile_line = group / tiles_across, batch = tile_line / tiles_down;
    int first_row = (tile_line - batch * tiles_down) * TILE_ROWS;
    int first_quad = (group - tile_line * tiles_across) * TILE_QUADS;

    // 32 neighbouring threads cover 8 quads by 4 rows, so that they share what they read.
    const uint NEAR = uint(min(ACROSS, 8));
    uint id = gl_LocalInvocationID.x;
    int x = int(id % NEAR + id / (NEAR * uint(DOWN)) % (uint(ACROSS) / NEAR) * NEAR);
    int y = int(id / NEAR % uint(DOWN)), slice = int(id / uint(ACROSS * DOWN));
  {% for i in range(tiling.rows) %}
    {{ V }} {% for j in range(tiling.quads) %}sum{{ i }}_{{ j }} = {{ V }}(0){{ ";" if loop.last else ", " }}{% endfor %}

  {% endfor %}
{% endmacro %}

{# Adds the products of lane `lane` of a0, a1, ... with the quad `b` to column `j` of the sums. #}
{% macro accumulate(tiling, lane, j) %}
  {% for i in range(tiling.rows) %}
            sum{{ i }}_{{ j }} += a{{ i }}[{{ lane }}] * b;
  {% endfor %}
{% endmacro %}

{% macro end(tiling, V) %}
  {% for i in range(tiling.rows) %}
    {% for j in range(tiling.quads) %}
      {% if tiling.slices == 1 %}
    emit(batch, first_row + y + {{ i }} * DOWN, first_quad + x + {{ j }} * ACROSS, sum{{ i }}_{{ j }});
      {% else %}
    scratch[(slice * TILE_ROWS + y + {{ i }} * DOWN) * TILE_QUADS + x + {{ j }} * ACROSS] = sum{{ i }}_{{ j }};
      {% endif %}
    {% endfor %}
  {% endfor %}
  {% if tiling.slices > 1 %}
    barrier();
    // The slices are added in a fixed order, so that results repeat bit for bit.
    {% for first in range(0, tiling.tile_rows * tiling.tile_quads, tiling.threads) %}
    if (id + {{ first }}u < uint(TILE_ROWS * TILE_QUADS)) {
        uint place = id + {{ first }}u;
        {{ V }} total = scratch[place];
        for (uint other = 1u; other < uint(SLICES); other++) {
            total += scratch[other * uint(TILE_ROWS * TILE_QUADS) + place];
        }
        emit(batch, first_row + int(place / uint(TILE_QUADS)), first_quad + int(place % uint(TILE_QUADS)), total);
    }
    {% endfor %}
  {% endif %}
{% endmacro %}
