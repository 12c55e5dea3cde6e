// One thread for each row.
extern "C" __global__ void softmax(const float *x, float *y, int rows, int cols) {
    long long row = blockIdx.x * blockDim.x + threadIdx.x;
    x += row * cols;
    y += row * cols;
    float largest = -INFINITY, sum = 0;
    for (int i = 0; i < cols; i++) largest = fmaxf(largest, x[i]);
    for (int i = 0; i < cols; i++) sum += expf(x[i] - largest);
    for (int i = 0; i < cols; i++) y[i] = expf(x[i] - largest) / sum;
}
