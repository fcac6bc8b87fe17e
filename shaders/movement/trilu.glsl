{{ T }} compute(int index) {
    int diagonal = index % columns - (index / columns) % rows;
    return diagonal {{ ">=" if upper else "<=" }} to_index(get_k(0)) ? get_x(index) : {{ T }}(0);
}
