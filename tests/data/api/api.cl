#include "shared_header.h"

typedef struct { int n; float scale; } Settings;
typedef struct { float scale; uchar nibbles[4]; } Block;

kernel void scale(global const T *x, global T *y, float factor) {
    size_t i = get_global_id(0);
    y[i] = x[i] * (T)factor + FROM_HEADER + FROM_OPTIONS + FROM_DEFINES - 6;
}

kernel void by_struct(global const float *x, global float *y, Settings settings, global const float *nothing) {
    int i = get_global_id(0);
    if (i < settings.n && !nothing) y[i] = x[i] * settings.scale;
}

kernel void sum_and_max(global const float *x, global float *sums, global float *maxima, int cols, local float *room) {
    int lane = get_local_id(0), lanes = get_local_size(0), row = get_group_id(0);
    float sum = 0, most = -INFINITY;
    for (int i = lane; i < cols; i += lanes) {
        sum += x[row * cols + i];
        most = fmax(most, x[row * cols + i]);
    }
    room[lane] = sum;
    room[lanes + lane] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane) return;
    for (int i = 1; i < lanes; i++) {
        sum += room[i];
        most = fmax(most, room[lanes + i]);
    }
    sums[row] = sum;
    maxima[row] = most;
}

kernel void reverse_axes(global const float *x, global float *y) {
    size_t a = get_global_id(0), b = get_global_id(1), c = get_global_id(2);
    y[(c * get_global_size(1) + b) * get_global_size(0) + a] = x[(a * get_global_size(1) + b) * get_global_size(2) + c];
}

kernel void multiply(global const float *a, int a_at, global const float *b, int b_at, global float *y, int y_at) {
    size_t i = get_global_id(0);
    y[y_at + i] = a[a_at + i] * b[b_at + i];
}

kernel void strided_copy(global const float *x, int at, int row_step, int col_step, global float *y) {
    size_t row = get_global_id(0), col = get_global_id(1);
    y[row * get_global_size(1) + col] = x[at + row * row_step + col * col_step];
}

kernel void take(global const float *x, global const long *index, global float *y) {
    y[get_global_id(0)] = x[index[get_global_id(0)]];
}

kernel void dequantise(global const Block *blocks, global float *y) {
    size_t i = get_global_id(0);
    y[i] = blocks[i / 8].scale * ((blocks[i / 8].nibbles[i % 8 / 2] >> (i % 2 * 4) & 15) - 8);
}

kernel void rough_exp(global const float *x, global float *y) {
    y[get_global_id(0)] = exp(x[get_global_id(0)]) * 1.00001f;
}
