// Writes three given floats, and how many trips a loop of a given length really made.
uniform ivec4 uniform_words[1];

vec4 probe() {
    float trips = 0.0;
    for (int i = 0; i < uniform_words[0].w; i++) trips += 1.0;
    return vec4(intBitsToFloat(uniform_words[0].xyz), trips);
}

#if __VERSION__ >= 430
layout(local_size_x = 1) in;
layout(binding = 0, rgba32f) writeonly uniform image2D result;
void main() { imageStore(result, ivec2(0), probe()); }
#else
out vec4 result;
void main() { result = probe(); }
#endif
