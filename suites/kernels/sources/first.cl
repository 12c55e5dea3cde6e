kernel void add(global const float *x, global const float *y, global float *out, float alpha, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = fma(alpha, y[i], x[i]);
}

kernel void neg(global const float *x, global float *out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = -x[i];
}
