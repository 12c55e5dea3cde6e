__global__ void copy(const float *x, float *y, long long step) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i + step] = x[i];
}

__global__ void staged(const float *x, float *y) {
    extern __shared__ float stage[];
    stage[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = stage[blockDim.x - 1 - threadIdx.x];
}
