// One built-in, FUNCTION, at every vector width. It has OPERANDS of type REAL, but the second is a SECOND.
#ifdef FARM_FLOAT16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef FARM_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define add(a, b) ((a) + (b))
#define sub(a, b) ((a) - (b))
#define mul(a, b) ((a) * (b))
#define divide(a, b) ((a) / (b))

#if OPERANDS == 1
#define APPLY(load) FUNCTION(load(i, x))
#elif OPERANDS == 2
#define APPLY(load) FUNCTION(load(i, x), load(i, y))
#else
#define APPLY(load) FUNCTION(load(i, x), load(i, y), load(i, z))
#endif

#define scalar(i, from) from[i]

// Drivers compile kernel by kernel, so the widths share one.
kernel void apply(global const REAL *x, global const SECOND *y, global const REAL *z, global REAL *out,
                  uint count, uint width) {
    uint i = get_global_id(0);
    if (i >= count) return;
    switch (width) {
        case 1: out[i] = APPLY(scalar); break;
        case 2: vstore2(APPLY(vload2), i, out); break;
        case 3: vstore3(APPLY(vload3), i, out); break;
        case 4: vstore4(APPLY(vload4), i, out); break;
#if WIDEST >= 8
        case 8: vstore8(APPLY(vload8), i, out); break;
#endif
#if WIDEST >= 16
        case 16: vstore16(APPLY(vload16), i, out); break;
#endif
    }
}
