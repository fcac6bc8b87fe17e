// Writes each float's four bytes into one RGBA8 texel. Working on the bits keeps NaN, infinities,
// -0 and denormals, which an encoding by logarithms would lose.
uniform sampler2D source;
uniform ivec4 uniform_words[1];
out vec4 bytes;

void main() {
    int first_value = uniform_words[0].x, channels = uniform_words[0].y, width = uniform_words[0].z;
    int value = first_value + int(gl_FragCoord.y) * width + int(gl_FragCoord.x);
    int texel = value / channels;
    ivec2 at = min(ivec2(texel % width, texel / width), textureSize(source, 0) - 1);
    uint bits = floatBitsToUint(texelFetch(source, at, 0)[value % channels]);
    bytes = vec4((uvec4(bits) >> uvec4(0u, 8u, 16u, 24u)) & 0xFFu) / 255.0;
}
