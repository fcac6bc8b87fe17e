{# What attention adds to the scores: the mask's value, or -infinity for a hidden key. #}
float compute(int at[RANK]) {
    int entry = at[0], head = at[1], query = at[2], key = at[3];
    int position = query + first_position;
    bool visible = true;
{% if "lengths" in inputs %}
    int valid_keys = to_index(get_lengths(entry)) + extra;
    visible = key < valid_keys;
    // An external cache already holds the queries' own keys, as its last valid ones.
    if (counts_back != 0) position += valid_keys - output_shape[2];
{% endif %}
    if (reach_back >= 0 && position - key > reach_back) visible = false;
    if (reach_ahead >= 0 && key - position > reach_ahead) visible = false;
{% if "mask" in inputs %}
    if (!visible || key >= mask_shape[3]) return -INFINITY;
  {% if mask.kind == "bool" %}
    visible = get_mask(entry, head, query, key);
  {% else %}
    return get_mask(entry, head, query, key);
  {% endif %}
{% endif %}
    return visible ? 0.0 : -INFINITY;
}
