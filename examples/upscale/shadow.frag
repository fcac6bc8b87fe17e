#version 330
// The shadow pass needs depth alone.

void main() {}
