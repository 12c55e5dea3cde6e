// Casts, and with the right views also transposes, flips and concatenations. Every program has it.

KERNEL void copy_elements(OUT(out), IN(x), VALUE(int) count THREAD_IDS) {
    int i = GLOBAL_ID;
    if (i < count) STORE(out, i, LOAD(x, i));
}
