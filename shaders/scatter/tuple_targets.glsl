{% include "indexing/tuples" %}

int compute(int tuple) { return position_of(tuple); }
