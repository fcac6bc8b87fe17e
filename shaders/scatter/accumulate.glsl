{{ T }} update_at(int place, int column) {
    return get_updates({{ "get_order(place)" if "order" in inputs else "place" }}, column);
}

// One pass of a scan over the updates in sorted order, which starts anew at each target. Each
// value comes in covering `reach` updates, and goes out covering {{ radix }} times as many.
{{ T }} compute(int at[RANK]) {
    int target = get_targets(at[0]), place = at[0];
    {{ T }} total = update_at(place, at[1]);
    for (int taken = 1; taken < {{ radix }}; taken++) {
        place -= reach;
        if (place < 0 || get_targets(max(place, 0)) != target) break;
        total = {{ combine }}(update_at(place, at[1]), total);
    }
    return total;
}
