// Reads and writes through an index. The indexed dimension is the last: it is `picks` long in the index,
// and `extent` long in the tensor. An index that is out of range touches no memory.

KERNEL void gather_elements(
    OUT(out), IN(x), IN(index), VALUE(int) extent, VALUE(int) picks, VALUE(int) count THREAD_IDS
) {
    int i = GLOBAL_ID;
    if (i >= count) return;
    i64 pick = LOAD_INTEGER(index, i);
    if (0 <= pick && pick < extent) STORE(out, i, LOAD(x, i / picks * extent + (int)pick));
}

// Only the indices of one row can collide. So a thread takes a whole row, and needs no atomics.
KERNEL void scatter_rows(
    OUT(out), IN(source), IN(index), VALUE(int) op, VALUE(int) extent, VALUE(int) picks, VALUE(int) rows
    THREAD_IDS
) {
    int row = GLOBAL_ID;
    if (row >= rows) return;
    for (int i = row * picks; i < (row + 1) * picks; i++) {
        i64 pick = LOAD_INTEGER(index, i);
        if (pick < 0 || pick >= extent) continue;
        int target = row * extent + (int)pick;
        Number value = LOAD(source, i);
        if (op != OP_REPLACE) {
            Number held = LOAD(out, target);
            value = op == OP_ADD ? plus(held, value) : times(held, value);
        }
        STORE(out, target, value);
    }
}
