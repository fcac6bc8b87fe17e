{# Joins the softmaxes that work groups made of parts of the keys. `parts` is (part, row, values),
   and the last quad of the values is (peak, total). #}
{% include "attention/weight" %}

vec4 compute(int row, int quad) {
    int last = (parts_shape[2] >> 2) - 1;
    float peak = -INFINITY, total = 0.0;
    vec4 sum = vec4(0);
    for (int part = 0; part < parts_shape[0]; part++) {
        vec2 own = get4_parts(part, row, last).xy;
        float higher = max(peak, own.x), decay = weight_of(peak, higher), weight = weight_of(own.x, higher);
        total = total * decay + own.y * weight;
        sum = sum * decay + get4_parts(part, row, quad) * weight;
        peak = higher;
    }
    return is_nan(total) || total == 0.0 ? vec4({{ "0" if zero_masked_rows else "NAN" }}) : sum / total;
}
