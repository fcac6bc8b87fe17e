{# What goes into the softmax, from keys as they lie. A sink is the score after the last key's. #}
float score_of(int matrix, int query, int key) {
    if (key >= k_shape[1]) return {{ "get_sinks(matrix)" if "sinks" in inputs else "0.0" }};
    int query_row = q_row(matrix, query), key_row = k_row(matrix, key);
    float score = 0.0;
    for (int quad = 0; 4 * quad < q_shape[2]; quad++) score += dot(q_quad(query_row, quad), k_quad(key_row, quad));
    score *= scale;
{% if capped %}
    score = softcap * tanh_of(score / softcap);
{% endif %}
    return score{{ " + get_mask(matrix, query, key)" if "mask" in inputs }};
}

vec4 compute(int row, int quad) {
    int matrix = row / q_shape[1], query = row - matrix * q_shape[1];
    vec4 scores;
    for (int lane = 0; lane < 4; lane++) scores[lane] = score_of(matrix, query, 4 * quad + lane);
    return scores;
}
