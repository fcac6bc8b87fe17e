{# What the register-tiled products share. See `Tiling` for the sizes. #}

{% macro declarations(tiling, V, T4, shared=true) %}
const int ACROSS = {{ tiling.across }}, DOWN = {{ tiling.down }}, SLICES = {{ tiling.slices }};
const int THREADS = ACROSS * DOWN * SLICES;
const int TILE_ROWS = {{ tiling.tile_rows }}, TILE_QUADS = {{ tiling.tile_quads }}, TILE_SIZE = TILE_ROWS * TILE_QUADS;
layout(local_size_x = {{ tiling.threads }}) in;
  {% if shared and tiling.shared_quads %}
shared {{ V }} scratch[{{ tiling.shared_quads }}];
  {% endif %}

Operands operands_at(int batch, int row, int quad) {
    return fetch_operands(min(row, rows - 1) + batch * batch_rows, min(quad, quads - 1) + batch * batch_quads);
}

void store_at(int batch, int row, int quad, {{ T4 }} values) {
    if (row < rows && quad < quads) {
        store((row + batch * batch_rows) * output_quads + quad + batch * batch_quads, values);
    }
}
{% endmacro %}

{# Finds the work group's tile and this thread's place in it, and clears its sums. #}
{% macro begin(tiling, V) %}
    int tile_line = group / tiles_across, batch = tile_line / tiles_down;
    int first_row = (tile_line - batch * tiles_down) * TILE_ROWS;
    int first_quad = (group - tile_line * tiles_across) * TILE_QUADS;

    // 32 neighbouring threads cover 8 quads by 4 rows, zigzagging between pairs of rows: shared
    // memory serves a quad twice as fast when close threads ask for the same one.
    const uint NEAR = uint(min(ACROSS, 8)), PAIR = uint(min(DOWN, 2));
    uint id = gl_LocalInvocationID.x;
    int x = int(id / PAIR % NEAR + id / (NEAR * uint(DOWN)) % (uint(ACROSS) / NEAR) * NEAR);
    int y = int(id % PAIR + id / (PAIR * NEAR) % (uint(DOWN) / PAIR) * PAIR);
    int slice = int(id / uint(ACROSS * DOWN));
  {% for i in range(tiling.rows) %}
    {{ V }} {% for j in range(tiling.quads) %}sum{{ i }}_{{ j }} = {{ V }}(0){{ ";" if loop.last else ", " }}{% endfor %}

  {% endfor %}
  {% if tiling.slices > 1 %}
    // Once the slices have met, each thread finishes only a few quads. Their operands fit in registers.
    {% for first in range(0, tiling.tile_rows * tiling.tile_quads, tiling.threads) %}
    int row_{{ first }} = first_row + int((id + {{ first }}u) / uint(TILE_QUADS)), quad_{{ first }} = first_quad + int((id + {{ first }}u) % uint(TILE_QUADS));
    Operands operands_{{ first }} = operands_at(batch, row_{{ first }}, quad_{{ first }});
    {% endfor %}
  {% endif %}
{% endmacro %}

{# Adds the products of lane `lane` of a0, a1, ... with the quad `b` to column `j` of the sums. #}
{% macro accumulate(tiling, lane, j) %}
  {% for i in range(tiling.rows) %}
            sum{{ i }}_{{ j }} += a{{ i }}[{{ lane }}] * b;
  {% endfor %}
{% endmacro %}

{% macro end(tiling, V, T4, rolled) %}
  {% if tiling.slices == 1 and rolled %}
    // One copy of the epilogue's code serves all rows, whose sums move up after each round.
    int quad = first_quad + x;
    {% for j in range(tiling.quads) %}
    Operands next{{ j }} = operands_at(batch, first_row + y, quad + {{ j }} * ACROSS);
    {% endfor %}
    for (int row = first_row + y; row < min(first_row + TILE_ROWS, rows); row += DOWN) {
    {% for j in range(tiling.quads) %}
        Operands own{{ j }} = next{{ j }};
        next{{ j }} = operands_at(batch, row + DOWN, quad + {{ j }} * ACROSS);
    {% endfor %}
    {% for j in range(tiling.quads) %}
        store_at(batch, row, quad + {{ j }} * ACROSS, finish(sum0_{{ j }}, own{{ j }}));
        {% for i in range(1, tiling.rows) %}sum{{ i - 1 }}_{{ j }} = sum{{ i }}_{{ j }}; {% endfor %}

    {% endfor %}
    }
  {% elif tiling.slices == 1 %}
    // A store between the quads would keep their epilogues' fetches from overlapping.
    int row = first_row + y, quad = first_quad + x;
    {% for i in range(tiling.rows) %}
      {% for j in range(tiling.quads) %}
    {{ T4 }} result{{ i }}_{{ j }} = finish(sum{{ i }}_{{ j }}, operands_at(batch, row + {{ i }} * DOWN, quad + {{ j }} * ACROSS));
      {% endfor %}
    {% endfor %}
    {% for i in range(tiling.rows) %}
      {% for j in range(tiling.quads) %}
    store_at(batch, row + {{ i }} * DOWN, quad + {{ j }} * ACROSS, result{{ i }}_{{ j }});
      {% endfor %}
    {% endfor %}
  {% else %}
    // The slices meet in shared memory. They are added in a fixed order, so that results repeat.
    {% for i in range(tiling.rows) %}
      {% for j in range(tiling.quads) %}
    scratch[slice * TILE_SIZE + (y + {{ i }} * DOWN) * TILE_QUADS + x + {{ j }} * ACROSS] = sum{{ i }}_{{ j }};
      {% endfor %}
    {% endfor %}
    barrier();
    {% for first in range(0, tiling.tile_rows * tiling.tile_quads, tiling.threads) %}
    if (int(id) + {{ first }} < TILE_SIZE) {
        int place = int(id) + {{ first }};
        {{ V }} total = scratch[place];
        for (int other = 1; other < SLICES; other++) total += scratch[other * TILE_SIZE + place];
        store_at(batch, row_{{ first }}, quad_{{ first }}, finish(total, operands_{{ first }}));
    }
    {% endfor %}
  {% endif %}
{% endmacro %}
