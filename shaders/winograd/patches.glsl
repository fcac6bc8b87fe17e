// The 4 x 4 patch under each 2 x 2 tile of the output, transformed to B' d B. A thread takes one
// quad of a patch's channels. The output is [16, tile, channel].
{% include "winograd/tiles" %}

vec4 pixel(Place place, int down, int right) {
    int y = place.y + down - pads[0], x = place.x + right - pads[1];
    bool inside = uint(y) < uint(image_shape[1]) && uint(x) < uint(image_shape[2]);
    return inside ? get4_image(place.image, y, x, place.quad) : vec4(0);
}

mat4 transform(vec4 a, vec4 b, vec4 c, vec4 d) { return mat4(a - c, b + c, c - b, b - d); }

void compute(int group) {
    Place place = find_place(group);
    if (place.index >= tiles * quads) return;
{% for row in range(4) %}
    mat4 row{{ row }} = transform({% for column in range(4) %}pixel(place, {{ row }}, {{ column }}){{ ");" if loop.last else ", " }}{% endfor %}

{% endfor %}
    mat4 column;
{% for j in range(4) %}
    column = transform(row0[{{ j }}], row1[{{ j }}], row2[{{ j }}], row3[{{ j }}]);
  {% for i in range(4) %}
    store({{ 4 * i + j }} * tiles * quads + place.index, column[{{ i }}]);
  {% endfor %}
{% endfor %}
}
