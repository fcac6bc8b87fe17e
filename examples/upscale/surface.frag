#version 330
// A two-colour solid texture under a sun that casts shadows, a sky and distant haze.

uniform int pattern;
uniform float pattern_scale;
uniform vec3 colours[2];
uniform float gloss;
uniform vec3 eye;
uniform vec3 sun;
uniform vec3 haze;
uniform mat4 sun_projection;
uniform sampler2DShadow shadow_map;

in vec3 local_position;
in vec3 world_position;
in vec3 world_normal;

out vec4 colour;

// The share of this pixel in which the field is positive.
float coverage(float field) {
    return clamp(0.5 + field / max(fwidth(field), 1e-5), 0.0, 1.0);
}

float texture_mix(vec3 p) {
    vec3 wave = sin(p);
    float field;
    if (pattern == 0) field = wave.x * wave.y;                                   // checks
    else if (pattern == 1) field = sin(p.z * 1.5 + 0.8 * sin(p.x) + 0.4 * p.y);  // stripes
    else if (pattern == 2) field = dot(wave, cos(p.yzx)) - 0.35;                 // maze
    else if (pattern == 3) field = dot(cos(p), vec3(1.0)) - 1.1;                 // dots
    else field = abs(wave.x + wave.y) - 0.55;                                    // lattice
    // A pattern finer than the pixels fades to its average, as a mipmap would.
    return mix(coverage(field), 0.5, smoothstep(0.9, 2.6, length(fwidth(p))));
}

float sunlight(vec3 normal) {
    vec3 seen = 0.5 + 0.5 * (sun_projection * vec4(world_position + 0.03 * normal, 1.0)).xyz;
    vec2 texel = 1.0 / vec2(textureSize(shadow_map, 0));
    float lit = 0.0;
    for (int corner = 0; corner < 4; corner++) {
        vec2 offset = (vec2(corner & 1, corner >> 1) - 0.5) * texel;
        lit += 0.25 * texture(shadow_map, vec3(seen.xy + offset, min(seen.z, 1.0) - 0.0005));
    }
    bool beyond_the_map = any(greaterThan(abs(seen.xy - 0.5), vec2(0.49)));
    return beyond_the_map ? 1.0 : lit;
}

void main() {
    vec3 normal = normalize(world_normal);
    vec3 to_eye = normalize(eye - world_position);
    vec3 albedo = mix(colours[0], colours[1], texture_mix(local_position * pattern_scale));

    vec3 direct = vec3(1.9, 1.65, 1.3) * sunlight(normal) * max(dot(normal, sun), 0.0);
    vec3 ambient = mix(vec3(0.24, 0.2, 0.17), vec3(0.34, 0.43, 0.6), 0.5 + 0.5 * normal.z);
    float highlight = pow(max(dot(normal, normalize(sun + to_eye)), 1e-4), 90.0);
    float rim = pow(clamp(1.0 - dot(normal, to_eye), 1e-4, 1.0), 4.0);
    vec3 light = albedo * (direct + ambient) + gloss * (2.0 * highlight * direct + 0.5 * rim);

    vec3 display = pow(1.0 - exp(-1.3 * light), vec3(1.0 / 2.2));
    colour = vec4(mix(display, haze, smoothstep(7.0, 22.0, length(world_position.xy))), 1.0);
}
