// data and updates are (row, column).
{{ T }} compute(int index) {
    int row = index / data_shape[1], column = index - row * data_shape[1];
    int source = get_last(row);
    if (source < 0) return get_data(row, column);
    {{ T }} update = get_updates({{ "get_order(source)" if "order" in inputs else "source" }}, column);
    return {{ "%s(get_data(row, column), update)" % combine if combine else "update" }};
}
