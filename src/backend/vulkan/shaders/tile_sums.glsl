// An invocation's share of a tile: 8 items, by rows that are 16 apart so that neighbours write
// neighbours.

const uint FOURS = TILE_ROWS / 64;

vec4 sums[8 * FOURS];

uint own_row(uint r) {
    return gl_LocalInvocationID.x % 16 + 16 * r;
}

uint own_place(uint t) {
    return gl_LocalInvocationID.x / 16 * 8 + t;
}

void clear_sums() {
    [[unroll]] for (uint i = 0; i < 8 * FOURS; i++) sums[i] = vec4(0);
}

// Shifting the sums keeps them in registers without a copy of the writing code for each.
void write_sums() {
    [[dont_unroll]] for (uint i = 0; i < 8 * FOURS; i++) {
        [[unroll]] for (uint r = 0; r < 4; r++)
            write_place(own_place(i % 8), own_row(i / 8 * 4 + r), sums[0][r]);
        [[unroll]] for (uint k = 1; k < 8 * FOURS; k++) sums[k - 1] = sums[k];
    }
}
