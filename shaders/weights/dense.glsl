{# Each file here reads one format of weights, for the products and for rows.glsl.

   `fetch_run(n, quad)` starts on weights `run * n ...` of four columns. Weight i of those is
   `unscaled(run, i) * scale_of(run)`, for an i that the compiler knows. Past a column's end it
   is finite. This format is plain floats. #}
struct Run { int first, quad; };
Run fetch_run(int run, int quad) { return Run({{ run }} * run, quad); }
vec4 scale_of(Run run) { return vec4(1.0); }

vec4 unscaled(Run run, int i) {
{% if not whole_runs %}
    if (run.first + i >= matrix_depth) return vec4(0.0);
{% endif %}
    return get4_b(run.first + i, run.quad);
}
