// A product of square matrices packed 2x2, with `side` texels to a row. A fragment sums one texel
// of the result, or with four render targets a square of four.
vec4 multiply(vec4 a, vec4 b) { return a.xxzz * b.xyxy + a.yyww * b.zwzw; }

{% if targets == 1 %}
vec4 compute(int row, int column) {
    vec4 sum = vec4(0);
    for (int k = 0; k < side; k++) sum += multiply(a_texel(row * side + k), b_texel(k * side + column));
    return sum;
}
{% else %}
void compute(int row, int column, out vec4 sums[4]) {
    for (int i = 0; i < 4; i++) sums[i] = vec4(0);
    for (int k = 0; k < side; k++) {
        vec4 upper = a_texel(2 * row * side + k), lower = a_texel((2 * row + 1) * side + k);
        vec4 left = b_texel(k * side + 2 * column), right = b_texel(k * side + 2 * column + 1);
        sums[0] += multiply(upper, left);
        sums[1] += multiply(upper, right);
        sums[2] += multiply(lower, left);
        sums[3] += multiply(lower, right);
    }
}
{% endif %}
