// out = alpha * a @ b + beta * addend, for a batch of (m, k) and (k, n) matrices.
// A group makes one tile of the output, from tiles of a and b that it stages in local memory.

KERNEL void multiply_tiles(
    OUT(out), IN(a), IN(b), IN(addend), VALUE(Number) alpha, VALUE(Number) beta,
    VALUE(int) batches, VALUE(int) m, VALUE(int) k, VALUE(int) n THREAD_IDS
) {
    SHARED Number a_tile[TILE * TILE];
    SHARED Number b_tile[TILE * TILE];
    int tiles_down = max((m + TILE - 1) / TILE, 1);
    int tiles_across = max((n + TILE - 1) / TILE, 1);
    int y = LOCAL_ID / TILE;
    int x = LOCAL_ID % TILE;
    int batch = GROUP_ID / tiles_across / tiles_down;
    int row = GROUP_ID / tiles_across % tiles_down * TILE + y;
    int column = GROUP_ID % tiles_across * TILE + x;
    bool has_row = batch < batches && row < m;
    bool has_column = batch < batches && column < n;

    Number sum = 0;
    for (int first = 0; first < k; first += TILE) {
        a_tile[LOCAL_ID] = has_row && first + x < k ? LOAD(a, (batch * m + row) * k + first + x) : 0;
        b_tile[LOCAL_ID] = has_column && first + y < k ? LOAD(b, (batch * k + first + y) * n + column) : 0;
        BARRIER();
        Number part = 0;
        for (int i = 0; i < TILE; i++) part = plus(part, times(a_tile[y * TILE + i], b_tile[i * TILE + x]));
        sum = plus(sum, part);
        BARRIER();
    }
    if (has_row && has_column) {
        int position = (batch * m + row) * n + column;
        sum = times(alpha, sum);
        // With a beta of zero, even a NaN in the addend is ignored.
        if (beta != 0) sum = plus(sum, times(beta, LOAD(addend, position)));
        STORE(out, position, sum);
    }
}
