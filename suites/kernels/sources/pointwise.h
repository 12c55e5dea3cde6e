// One thread for each element. The host broadcasts the operands, by giving them strides of zero.

FUNCTION Number apply_unary(int op, Number x) {
    switch (op) {
    case OP_RELU: return x < 0 ? 0 : x;
#if REAL
    case OP_NEG: return -x;
    case OP_ABS: return fabs(x);
    case OP_FLOOR: return floor(x);
    case OP_SQRT: return sqrt(x);
    case OP_RSQRT: return rsqrt(x);
    case OP_EXP: return exp(x);
    case OP_LOG: return log(x);
    case OP_SIN: return sin(x);
    case OP_TANH: return tanh(x);
    case OP_SIGMOID: {
        // exp(-x) would overflow while the answer is still a subnormal.
        float small = exp(-fabs(x));
        return (x < 0 ? small : 1.0f) / (1.0f + small);
    }
#else
    // Written alone, abs compiles to an LLVM intrinsic that Oclgrind cannot run.
    case OP_NEG:
    case OP_ABS: return times(x, ((op == OP_NEG) | (x < 0)) ? -1 : 1);
#endif
    default: return x;
    }
}

FUNCTION Number apply_binary(int op, Number x, Number y, Number alpha) {
    switch (op) {
    case OP_ADD: return plus(x, times(alpha, y));
    case OP_SUB: return plus(x, times(times(alpha, -1), y));
    case OP_MUL: return times(x, y);
    case OP_MAXIMUM: return larger(x, y);
    case OP_MINIMUM: return smaller(x, y);
    case OP_EQ: return x == y ? 1 : 0;
    case OP_LT: return x < y ? 1 : 0;
#if REAL
    case OP_DIV: return x / y;
#else
    case OP_BITWISE_XOR: return x ^ y;
#endif
    default: return x;
    }
}

KERNEL void map_unary(OUT(out), IN(x), VALUE(int) op, VALUE(int) count THREAD_IDS) {
    int i = GLOBAL_ID;
    if (i < count) STORE(out, i, apply_unary(op, LOAD(x, i)));
}

KERNEL void map_binary(
    OUT(out), IN(x), IN(y), VALUE(Number) alpha, VALUE(int) op, VALUE(int) count THREAD_IDS
) {
    int i = GLOBAL_ID;
    if (i < count) STORE(out, i, apply_binary(op, LOAD(x, i), LOAD(y, i), alpha));
}

KERNEL void map_where(OUT(out), IN(condition), IN(x), IN(y), VALUE(int) count THREAD_IDS) {
    int i = GLOBAL_ID;
    if (i < count) STORE(out, i, LOAD_INTEGER(condition, i) ? LOAD(x, i) : LOAD(y, i));
}
