// 1 at the peak of each line of [outer, line_length, inner], and 0 elsewhere.
{{ T }} compute(int index) {
    int row = index / inner;
    int peak = to_index(get_peaks(row / line_length * inner + index % inner));
    return {{ T }}(peak == row % line_length);
}
