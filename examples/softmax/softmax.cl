// One thread for each row.
kernel void softmax(global const float *x, global float *y, int rows, int cols) {
    int row = get_global_id(0);
    x += (long)row * cols;
    y += (long)row * cols;
    float largest = -INFINITY, sum = 0;
    for (int i = 0; i < cols; i++) largest = fmax(largest, x[i]);
    for (int i = 0; i < cols; i++) sum += exp(x[i] - largest);
    for (int i = 0; i < cols; i++) y[i] = exp(x[i] - largest) / sum;
}
