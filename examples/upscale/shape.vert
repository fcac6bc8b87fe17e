#version 330
// One surface makes every shape. A rounded profile is swept around a rounded outline:
// roundness 1 is a circle, near 0 a square, and a hole above 0 opens the solid into a ring.

uniform mat4 view_projection;
uniform mat4 placement;
uniform vec3 size;
uniform vec2 roundness;  // of the outline, of the profile
uniform float hole;

in vec2 grid;  // 0..1 around the outline, 0..1 along the profile

out vec3 local_position;
out vec3 world_position;
out vec3 world_normal;

const float PI = 3.14159265;

vec2 rounded(float angle, float exponent) {
    vec2 circle = vec2(cos(angle), sin(angle));
    return sign(circle) * pow(max(abs(circle), 1e-6), vec2(exponent));
}

void main() {
    float around = 2.0 * PI * grid.x;
    float along = (hole > 0.0 ? 2.0 : 1.0) * PI * (grid.y - 0.5);
    vec2 outline = rounded(around, roundness.x);
    vec2 profile = rounded(along, roundness.y);
    vec2 outline_normal = rounded(around, 2.0 - roundness.x);
    vec2 profile_normal = rounded(along, 2.0 - roundness.y);

    local_position = size * vec3(outline * (hole + profile.x), profile.y);
    world_position = (placement * vec4(local_position, 1.0)).xyz;
    world_normal = mat3(placement) * (vec3(outline_normal * profile_normal.x, profile_normal.y) / size);
    gl_Position = view_projection * vec4(world_position, 1.0);
}
