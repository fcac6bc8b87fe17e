// Divides a value by a power of the energy in the channels around it.
{{ T }} compute(int at[RANK]) {
    {{ T }} value = get_x(at), energy = {{ T }}(0);
    int first = max(at[1] - (size - 1) / 2, 0), last = min(at[1] + size / 2, x_shape[1] - 1);
    for (int channel = first; channel <= last; channel++) {
        at[1] = channel;
        {{ T }} neighbour = get_x(at);
        energy += neighbour * neighbour;
    }
    return value / power({{ T }}(bias) + {{ T }}(alpha) / {{ T }}(size) * energy, {{ T }}(beta));
}
