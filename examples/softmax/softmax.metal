#include <metal_stdlib>
using namespace metal;

// One thread for each row.
kernel void softmax(device const float *x, device float *y, constant int &rows, constant int &cols,
                    uint row [[thread_position_in_grid]]) {
    x += (long)row * cols;
    y += (long)row * cols;
    float largest = -INFINITY, sum = 0;
    for (int i = 0; i < cols; i++) largest = fmax(largest, x[i]);
    for (int i = 0; i < cols; i++) sum += exp(x[i] - largest);
    for (int i = 0; i < cols; i++) y[i] = exp(x[i] - largest) / sum;
}
