#include <metal_stdlib>
using namespace metal;

kernel void copy(device const float *x, device float *y, constant long &step, uint i [[thread_position_in_grid]]) {
    y[i + step] = x[i];
}

kernel void staged(device const float *x, device float *y, threadgroup float *stage,
                   uint i [[thread_position_in_grid]]) {
    stage[i] = x[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[i] = stage[63 - i];
}
