// An index counted from the front of its axis; -1 if it is out of range.
int within(int index, int extent) {
    return index < -extent || index >= extent ? -1 : index < 0 ? index + extent : index;
}
