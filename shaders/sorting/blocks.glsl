{% include "sorting/keys" %}

// The leading items of each block of candidates, in order, by insertion into registers.
// The output is (row, block, place).
int compute(int at[RANK]) {
    int row = at[0], first = at[1] * block;
    int leaders[{{ registers }}];
    Key leader_keys[{{ registers }}];
{% for place in range(registers) %}
    leaders[{{ place }}] = -1;
    leader_keys[{{ place }}] = Key(0);
{% endfor %}
    for (int next = first; next < min(first + block, candidate_count); next++) {
        int item = {{ "get_candidates(row, next)" if "candidates" in inputs else "next" }};
        Key key = key_of(row, item, 0);
{% for place in range(registers) %}
        if (precedes(row, item, key, leaders[{{ place }}], leader_keys[{{ place }}])) {
            int displaced = leaders[{{ place }}];
            Key displaced_key = leader_keys[{{ place }}];
            leaders[{{ place }}] = item;
            leader_keys[{{ place }}] = key;
            item = displaced;
            key = displaced_key;
        }
{% endfor %}
    }
{% for place in range(registers - 1) %}
    if (at[2] == {{ place }}) return leaders[{{ place }}];
{% endfor %}
    return leaders[{{ registers - 1 }}];
}
