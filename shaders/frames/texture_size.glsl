// The size of a texture's base level, for drivers that tell it to shaders alone.
uniform {{ prefix }}sampler{{ kind }} source;
out uvec4 size;

void main() { size = uvec4(textureSize(source, 0), {{ "0" if kind in ("2DArray", "3D") else "0, 0" }}); }
