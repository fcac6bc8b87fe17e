// The first failure in each chunk of `values`, or among those `found` by a pass before.
// A failure is (the check's number, the value's place, its low word, its high word); none is 0.
ivec4 failure_at(int place) {
{% if values is defined %}
    ivec2 value = to_int64(get_values(place));
  {% if bounds %}
    int bound = place % {{ bounds }};
    bool passes = value.y == value.x >> 31 && value.x >= lows[bound] && value.x <= highs[bound];
  {% else %}
    bool passes = value != ivec2(0);
  {% endif %}
  {% if ignored is defined %}
    passes = passes || value == get_ignored(0);
  {% endif %}
    return passes ? ivec4(0) : ivec4(number, place, value);
{% else %}
    return get4_found(place);
{% endif %}
}

ivec4 compute(int row, int quad) {
    // A check that failed earlier in the run comes first.
    ivec4 first = {{ "get4_earlier(0)" if earlier is defined else "ivec4(0)" }};
    int start = quad * {{ chunk }}, total = min({{ chunk }}, count - start);
    for (int i = 0; i < total; i++) {
        ivec4 failure = failure_at(start + i);
        first = first.x != 0 ? first : failure;
    }
    return first;
}
