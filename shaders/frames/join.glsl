// Batches of images, end to end. All but the last have `part_rows` pixels.
vec4 compute(int row, int quad) {
    int part = row / part_rows;
    row -= part * part_rows;
{% for name in inputs %}
    if (part == {{ loop.index0 }}) return {{ name }}_texel(row);
{% endfor %}
    return vec4(0.0);
}
