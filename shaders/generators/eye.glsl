{{ T }} compute(int at[RANK]) { return at[1] - at[0] == diagonal ? get_one(0) : {{ T }}(0); }
