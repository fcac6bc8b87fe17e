{% include "sorting/keys" %}

int item_in(int row, int run, int place) {
    return run < runs_shape[1] && place < runs_shape[2] ? get_runs(row, run, place) : -1;
}

bool precedes(int row, int a, int b) {
    return precedes(row, a, key_of(row, a, 0), b, key_of(row, b, 0));
}

// Merges pairs of sorted runs; `runs` and the output are (row, run, place). Each place finds by
// bisection how many of the items before it come from the left run.
int compute(int at[RANK]) {
    int row = at[0], left = 2 * at[1], right = left + 1, place = at[2];
    int low = max(place - runs_shape[2], 0), high = min(place, runs_shape[2]);
    while (low < high) {
        int middle = (low + high) >> 1;
        bool more = !precedes(row, item_in(row, right, place - 1 - middle), item_in(row, left, middle));
        if (more) low = middle + 1;
        else high = middle;
    }
    int a = item_in(row, left, low), b = item_in(row, right, place - low);
    return precedes(row, b, a) ? b : a;
}
