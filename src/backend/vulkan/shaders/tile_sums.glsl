// An invocation's share of a tile: 4 rows, 16 apart so that neighbours write neighbours, by 8 items.

vec4 sums[8];

uint own_row(uint r) {
    return gl_LocalInvocationID.x % 16 + 16 * r;
}

uint own_place(uint t) {
    return gl_LocalInvocationID.x / 16 * 8 + t;
}

void clear_sums() {
    [[unroll]] for (uint t = 0; t < 8; t++) sums[t] = vec4(0);
}

// Shifting the sums keeps them in registers without 32 copies of the writing code.
void write_sums() {
    [[dont_unroll]] for (uint t = 0; t < 8; t++) {
        [[unroll]] for (uint r = 0; r < 4; r++) write_place(own_place(t), own_row(r), sums[0][r]);
        [[unroll]] for (uint i = 0; i < 7; i++) sums[i] = sums[i + 1];
    }
}
