{# One row times weights of any format. Each weight is read once, so the work is in the reading:
   neighbouring threads take neighbouring quads of columns, and SLICES of them share each sum.

   With a `gain` the row is RMS-normalised, which only scales the sums. With a `gate`, that operand
   of the epilogue is the product with the second half of the columns. #}
{% include "weights/" + reader %}
{% include "elementwise/epilogue" %}
{% set own = range(2 if gate else shares.quads) %}
const int ACROSS = {{ shares.across }}, SLICES = {{ shares.slices }}, THREADS = ACROSS * SLICES;
layout(local_size_x = {{ shares.across * shares.slices }}) in;

{% set totals = [] %}
{% for j in own %}{% set _ = totals.append(("vec4", "sum%d" % j)) %}{% endfor %}
{% if gain is defined %}{% set _ = totals.append(("float", "squares")) %}{% endif %}
{% for type, name in totals if shares.slices > 1 %}
shared {{ type }} all_{{ name }}[THREADS];
{% endfor %}

void compute(int group) {
    // The rows of one tile run side by side, so that later ones find the weights in the cache.
    int tile = group / rows, row = group - tile * rows, start = a_row(row);
    int id = int(gl_LocalInvocationID.x), slice = int(gl_LocalInvocationID.x / uint(ACROSS));
    int first_quad = tile * ACROSS * {{ shares.quads }} + id - slice * ACROSS;
{% for j in range(shares.quads) %}
    int quad{{ j }} = min(first_quad + {{ j }} * ACROSS, quads - 1);
    Operands operands{{ j }};
    if (slice == 0) operands{{ j }} = fetch_operands(row, quad{{ j }});
{% endfor %}
{% if gate %}
    int quad1 = quads + quad0;
{% endif %}
{% for type, name in totals %}
    {{ type }} {{ name }} = {{ type }}(0.0);
{% endfor %}

    for (int n = slice; n * {{ run }} < matrix_depth; n += SLICES) {
{% for j in own %}
        Run run{{ j }} = fetch_run(n, quad{{ j }});
        vec4 part{{ j }} = vec4(0.0);
{% endfor %}
{% for i in range(run // 4) %}
        {{ "" if whole_runs else "if (n * %d + %d < matrix_depth) " % (run, 4 * i) }}{
            int k = n * {{ run // 4 }} + {{ i }};
            vec4 x = a_quad(start, k);
  {% if gain is defined %}
            squares += dot(x, x);
            x *= get4_gain(k);
  {% endif %}
  {% for j in own %}
    {% for lane in range(4) %}
            part{{ j }} += x[{{ lane }}] * unscaled(run{{ j }}, {{ 4 * i + lane }});
    {% endfor %}
  {% endfor %}
        }
{% endfor %}
{% for j in own %}
        sum{{ j }} += part{{ j }} * scale_of(run{{ j }});
{% endfor %}
    }

{# The slices meet in shared memory, in a fixed order, so that results repeat. #}
{% for left, fewer in shares.rounds %}
    if (slice >= {{ fewer }} && slice < {{ left }}) { {% for _, name in totals %}all_{{ name }}[id] = {{ name }}; {% endfor %}}
    barrier();
    if (slice < {{ fewer }}) {
  {% for step in range(fewer, left, fewer) %}
        {{ "if (slice < %d) " % (left - step) if step + fewer > left else "" }}{ {% for _, name in totals %}{{ name }} += all_{{ name }}[id + {{ step }} * ACROSS]; {% endfor %}}
  {% endfor %}
    }
{% endfor %}
    if (slice != 0) return;
{% if gain is defined %}
    float inverse_rms = inversesqrt(squares / float(matrix_depth) + epsilon);
  {% for j in own %}
    sum{{ j }} *= inverse_rms;
  {% endfor %}
{% endif %}
{% if gate %}
    operands0.operand{{ gate }} = sum1;
{% endif %}
{% for j in range(shares.quads) %}
    if (first_quad + {{ j }} * ACROSS < quads) store(row * quads + quad{{ j }}, finish(sum{{ j }}, operands{{ j }}));
{% endfor %}
}
