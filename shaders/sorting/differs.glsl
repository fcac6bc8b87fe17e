{% include "sorting/keys" %}

// Whether an item, taken in sorted order, differs from the one before.
bool compute(int index) {
    if (index == 0) return true;
    int a = get_order(index - 1), b = get_order(index);
    return compare_items(0, a, key_of(0, a, 0), b, key_of(0, b, 0)) != 0;
}
