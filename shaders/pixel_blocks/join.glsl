// Gathers a pixel's quad of channels from the render targets of sums.glsl, and finishes the sums.
{% include "elementwise/epilogue" %}

vec2 pair_at(int block, int pair, int y, int x) {
    vec4 column = (x & 2) == 0
        ? ((x & 1) == 0 ? get4_sums0(block, pair) : get4_sums1(block, pair))
        : ((x & 1) == 0 ? get4_sums2(block, pair) : get4_sums3(block, pair));
    return (y & 1) == 0 ? column.xy : column.zw;
}

{{ T4 }} compute(int pixel, int quad) {
    int line = pixel / width, image = line / height;
    int y = line - image * height, x = pixel - line * width;
    int block = (image * blocks_down + (y >> 1)) * blocks_across + (x >> 2);
    vec4 sums = vec4(pair_at(block, 2 * quad, y, x), pair_at(block, 2 * quad + 1, y, x));
    return finish(sums, pixel, quad);
}
