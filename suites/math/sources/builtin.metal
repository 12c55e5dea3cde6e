// One built-in, FUNCTION, at every vector width. It has OPERANDS of type REAL, but the second is a SECOND.
#include <metal_stdlib>
using namespace metal;

#define add(a, b) ((a) + (b))
#define sub(a, b) ((a) - (b))
#define mul(a, b) ((a) * (b))
#define divide(a, b) ((a) / (b))

#if OPERANDS == 1
#define APPLY(a, b, c) FUNCTION(a)
#elif OPERANDS == 2
#define APPLY(a, b, c) FUNCTION(a, b)
#else
#define APPLY(a, b, c) FUNCTION(a, b, c)
#endif

// Lane by lane, because a vector of three takes the room of four.
template <int N, typename E>
vec<E, N> gathered(device const E *from, uint i) {
    vec<E, N> lanes;
    for (int lane = 0; lane < N; lane++) lanes[lane] = from[i * N + lane];
    return lanes;
}

template <int N>
void apply_to_vector(device const REAL *x, device const SECOND *y, device const REAL *z, device REAL *out, uint i) {
    vec<REAL, N> lanes = APPLY(gathered<N>(x, i), gathered<N>(y, i), gathered<N>(z, i));
    for (int lane = 0; lane < N; lane++) out[i * N + lane] = lanes[lane];
}

kernel void apply(device const REAL *x [[buffer(0)]], device const SECOND *y [[buffer(1)]],
                  device const REAL *z [[buffer(2)]], device REAL *out [[buffer(3)]],
                  constant uint &count [[buffer(4)]], constant uint &width [[buffer(5)]],
                  uint i [[thread_position_in_grid]]) {
    if (i >= count) return;
    switch (width) {
        case 1: out[i] = APPLY(x[i], y[i], z[i]); break;
        case 2: apply_to_vector<2>(x, y, z, out, i); break;
        case 3: apply_to_vector<3>(x, y, z, out, i); break;
        case 4: apply_to_vector<4>(x, y, z, out, i); break;
    }
}
