// One built-in, FUNCTION, on scalars. It has OPERANDS of type REAL, but the second is a SECOND.
// For float, FUNCTION has its `f` suffix, so that no overload can take the work to double.
#define add(a, b) ((a) + (b))
#define sub(a, b) ((a) - (b))
#define mul(a, b) ((a) * (b))
#define divide(a, b) ((a) / (b))

extern "C" __global__ void apply(const REAL *x, const SECOND *y, const REAL *z, REAL *out, unsigned count,
                                 unsigned width) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count || width != 1) return;
#if OPERANDS == 1
    out[i] = FUNCTION(x[i]);
#elif OPERANDS == 2
    out[i] = FUNCTION(x[i], y[i]);
#else
    out[i] = FUNCTION(x[i], y[i], z[i]);
#endif
}
