{# Triangular filters, [frequency, band]. Band i rises from edge i to i + 1 and falls to i + 2. #}
{{ T }} compute(int at[RANK]) {
    int bin = at[0], low = get_edges(at[1]), peak = get_edges(at[1] + 1), high = get_edges(at[1] + 2);
    if (bin == peak) return {{ T }}(1);
    if (bin <= low || bin >= high) return {{ T }}(0);
    int foot = bin < peak ? low : high;
    return divide({{ T }}(bin - foot), {{ T }}(peak - foot));
}
