// A 2 x 2 tile of the output from its 16 products, as A' m A, for one quad of its channels.
{% include "elementwise/epilogue" %}
{% include "winograd/tiles" %}

mat2x4 transform(vec4 a, vec4 b, vec4 c, vec4 d) { return mat2x4(a + b + c, b - c - d); }

void compute(int group) {
    Place place = find_place(group);
    if (place.index >= tiles * quads) return;
    int tile = place.index / quads;
{% for i in range(4) %}
    mat2x4 row{{ i }} = transform({% for j in range(4) %}get4_products({{ 4 * i + j }}, tile, place.quad){{ ");" if loop.last else ", " }}{% endfor %}

{% endfor %}
    // Outputs past an odd side repeat the last, and are not stored.
{% for x in range(2) %}
    mat2x4 column{{ x }} = transform(row0[{{ x }}], row1[{{ x }}], row2[{{ x }}], row3[{{ x }}]);
  {% for y in range(2) %}
    int pixel{{ y }}{{ x }} = (place.image * height + min(place.y + {{ y }}, height - 1)) * width + min(place.x + {{ x }}, width - 1);
    {{ T4 }} result{{ y }}{{ x }} = finish(column{{ x }}[{{ y }}], pixel{{ y }}{{ x }}, place.quad);
  {% endfor %}
{% endfor %}
{% for y in range(2) %}
  {% for x in range(2) %}
    if (place.y + {{ y }} < height && place.x + {{ x }} < width) store(pixel{{ y }}{{ x }} * quads + place.quad, result{{ y }}{{ x }});
  {% endfor %}
{% endfor %}
}
