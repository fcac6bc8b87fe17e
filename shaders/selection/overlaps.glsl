// A box as (low corner, high corner), and its area.
vec4 corners_of(int box, out float area) {
    vec4 given = get4_boxes(box, 0);
{% if centred %}
    area = given.z * given.w;
    return vec4(given.xy - 0.5 * given.zw, given.xy + 0.5 * given.zw);
{% else %}
    vec4 corners = vec4(min(given.xy, given.zw), max(given.xy, given.zw));
    area = (corners.z - corners.x) * (corners.w - corners.y);
    return corners;
{% endif %}
}

// `candidates` holds lists of boxes, padded with -1. The output is (list, candidate, word): a bit
// for each box of the list, set if it overlaps that candidate too much.
uint compute(int at[RANK]) {
    int box = get_candidates(at[0], at[1]);
    if (box < 0) return 0u;
    float area, other_area, threshold = get_threshold(0);
    vec4 own = corners_of(box, area);
    uint bits = 0u;
    for (int bit = 0; bit < min(32, candidates_shape[1] - 32 * at[2]); bit++) {
        vec4 other = corners_of(max(get_candidates(at[0], 32 * at[2] + bit), 0), other_area);
        vec2 sides = min(own.zw, other.zw) - max(own.xy, other.xy);
        float common_area = sides.x * sides.y, union_area = area + other_area - common_area;
        bool meet = all(greaterThan(vec4(sides, area, other_area), vec4(0.0))) && union_area > 0.0;
        // The division is exact, because a ratio equal to the threshold must not suppress.
        if (meet && divide(common_area, union_area) > threshold) bits |= 1u << bit;
    }
    return bits;
}
