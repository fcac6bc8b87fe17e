// Writes three given floats, and how many trips a loop of a given length really made.
uniform ivec4 uniform_words[1];

vec4 probe() {
    float trips = 0.0;
    for (int i = 0; i < uniform_words[0].w; i++) trips += 1.0;
    return vec4(intBitsToFloat(uniform_words[0].xyz), trips);
}

{% set prefix, stored = ("u", "floatBitsToUint(probe())") if bits else ("", "probe()") %}
{% if image %}
layout(local_size_x = 1) in;
layout(binding = 0, {{ image.image_qualifier }}) writeonly uniform {{ prefix }}image2D result;
void main() { imageStore(result, ivec2(0), {{ stored }}); }
{% else %}
out {{ prefix }}vec4 result;
void main() { result = {{ stored }}; }
{% endif %}
