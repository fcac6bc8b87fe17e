// While every key so far is masked, -inf - -inf would be NaN.
float weight_of(float score, float peak) {
    precise float drop = score - max(peak, -3.4028235e38);
    return exp(drop);
}
