uvec2 seed_words() { return uvec2(get_seed(0), get_seed(1)); }

{% if T == "double" %}
// A multiple of 2^-53 in [0, 1).
double fraction(uint counter) {
    uvec2 words = random_words(seed_words(), counter);
    return to_double(uvec2(words.x, words.y >> 11)) * 1.1102230246251565e-16lf;
}
{% endif %}

{{ T }} compute(int index) {
{% if T != "double" %}
    float standard = random_{{ "normal" if normal else "uniform" }}(seed_words(), uint(index));
{% elif normal %}
    double radius = sqrt_of(-2.0lf * log_of(1.0lf - fraction(2u * uint(index))));
    double standard = radius * cos_of(6.283185307179586lf * fraction(2u * uint(index) + 1u));
{% else %}
    double standard = fraction(uint(index));
{% endif %}
    return get_shift(0) + get_scale(0) * standard;
}
