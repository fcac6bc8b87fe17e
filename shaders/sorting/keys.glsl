{# The order of the items of `keys`, which is (row, item, column). An item is named by its index,
   and -1 is padding. #}
{% set Key = {"float": "int", "double": "ivec2"}.get(keys.type, keys.type) %}
#define Key {{ Key }}

// Floats compare as integers: both zeros are one number, and NaN is the largest.
Key key_of(int row, int item, int column) {
    {{ keys.type }} value = get_keys(row, max(item, 0), column);
{% if keys.kind == "float" %}
    return is_nan(value) ? Key(0x7FFFFFFF) : ordinal_of(value);
{% else %}
    return value;
{% endif %}
}

// -1, 0 or 1, given the items' first keys. The first column that differs decides.
int compare_items(int row, int a, Key key_a, int b, Key key_b) {
{% if lexical %}
    for (int column = 1; column < keys_shape[2] && key_a == key_b; column++) {
        key_a = key_of(row, a, column);
        key_b = key_of(row, b, column);
    }
{% endif %}
    return key_a == key_b ? 0 : is_less(key_a, key_b) ? -1 : 1;
}

// Equal items keep their order, and padding comes last.
bool precedes(int row, int a, Key key_a, int b, Key key_b) {
    if (a < 0 || b < 0) return a >= 0;
    int order = compare_items(row, a, key_a, b, key_b);
    return order == 0 ? a < b : order {{ ">" if descending else "<" }} 0;
}
