#version 300 es
// Three balls that circle over a chequered floor, with four rays for each pixel.
precision highp float;
uniform float time;
uniform vec2 size;
out vec4 colour;

const vec3 SUN = vec3(0.48, 0.8, -0.36);

vec3 centre(int ball) {
    float angle = 0.6 * time + 2.094 * float(ball);
    return vec3(1.5 * cos(angle), 0.6 + 0.5 * abs(sin(2.0 * angle)), 1.5 * sin(angle));
}

// The nearest ball that a ray hits before `far`, or -1. `far` becomes the distance to it.
int hit(vec3 from, vec3 along, inout float far) {
    int nearest = -1;
    for (int ball = 0; ball < 3; ball++) {
        vec3 to = centre(ball) - from;
        float middle = dot(to, along), square = 0.36 - dot(to, to) + middle * middle;
        float entry = middle - sqrt(max(square, 0.0));
        if (square > 0.0 && entry > 0.001 && entry < far) {
            far = entry;
            nearest = ball;
        }
    }
    return nearest;
}

vec3 seen(vec2 pixel) {
    vec3 eye = vec3(0.0, 2.0, -4.5), along = normalize(vec3((pixel - 0.5 * size) / size.y - vec2(0.0, 0.3), 1.0));
    float far = along.y < 0.0 ? -eye.y / along.y : 1e4, beyond = 1e4;
    int ball = hit(eye, along, far);
    vec3 at = eye + far * along, normal = ball < 0 ? vec3(0.0, 1.0, 0.0) : normalize(at - centre(ball));
    vec3 paint = vec3(0.35 + 0.55 * mod(floor(at.x) + floor(at.z), 2.0));
    if (ball >= 0) paint = fract(4.0 * normal.y) < 0.25 ? vec3(1.0) : 0.15 + 0.8 * vec3(equal(ivec3(ball), ivec3(0, 1, 2)));
    float light = hit(at, SUN, beyond) < 0 ? max(dot(normal, SUN), 0.0) : 0.0;
    return mix(vec3(0.6, 0.75, 0.9), paint * (0.35 + 0.7 * light), exp(-0.002 * far * far));
}

void main() {
    vec2 at = gl_FragCoord.xy;
    colour = vec4(0.25 * (seen(at - 0.25) + seen(at + 0.25) + seen(at + vec2(0.25, -0.25)) + seen(at + vec2(-0.25, 0.25))), 1.0);
}
