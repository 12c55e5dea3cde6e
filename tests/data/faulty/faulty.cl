// Each kernel is right unless `fault` is set.

#define LANES 16
#define I ((int)get_global_id(0))
#define VECTOR global float *x, global float *y, int n, int fault
#define MATRIX global float *x, global float *y, int cols, int fault

kernel void overrun(VECTOR) { if (I < n || fault) y[I] = -x[min(I, n - 1)]; }

kernel void underrun(VECTOR) {
    if (I < n) y[I] = -x[I];
    if (I == 0 && fault) y[-1] = 0;
}

kernel void reads_past_end(VECTOR) { if (I < n) y[I] = -x[I] + (fault && I == n - 1 ? x[n] : 0); }

kernel void dropped_tail(VECTOR) { if (I < (fault ? n / 4 * 4 : n)) y[I] = -x[I]; }

kernel void adds_to_garbage(VECTOR) { if (I < n) y[I] = (fault ? y[I] / 2 : 0) - x[I]; }

kernel void clobbered_input(VECTOR) {
    if (I >= n) return;
    y[I] = -x[I];
    if (fault) x[I] = 0;
}

kernel void assumes_group_size(VECTOR) {
    int size = fault && get_local_size(0) > 64 ? 64 : get_local_size(0);
    int i = get_group_id(0) * size + get_local_id(0) % size;
    y[I] = -x[i];
}

kernel void crashes(VECTOR) {
    if (I < n) y[fault && n == 65 ? I + (1L << 42) : I] = -x[I];
}

kernel void hangs(VECTOR) {
    while (fault && n == 65 && ((volatile global float *)x)[0] != 12345) {}
    if (I < n) y[I] = -x[I];
}

kernel void swallows_nan(VECTOR) { if (I < n) y[I] = fault || !isnan(x[I]) ? fmax(x[I], 0) : NAN; }

kernel void rough_exp(VECTOR) { if (I < n) y[I] = fault ? as_float(as_int(exp(x[I])) & ~0xff) : exp(x[I]); }

kernel void missing_barrier(MATRIX) {
    local float room[LANES];
    int lane = get_local_id(0), row = get_group_id(0);
    float sum = 0;
    for (int i = lane; i < cols; i += LANES) sum += x[row * cols + i];
    room[lane] = sum;
#if !FAULT
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    if (lane) return;
    for (int i = 1; i < LANES; i++) sum += room[i];
    y[row] = sum;
}

kernel void unsynchronised_total(global const int *x, global int *total, int fault) {
    if (fault) *total += x[I];
    else atomic_add(total, x[I]);
}

kernel void narrow_accumulator(global const half *x, global half *y, int cols, int fault) {
    float sum = 0;
    for (int i = 0; i < cols; i++) {
        sum += vload_half(I * cols + i, x);
        if (fault) {
            vstore_half(sum, I, y);
            sum = vload_half(I, y);
        }
    }
    vstore_half(sum, I, y);
}

kernel void softmax_overflow(MATRIX) {
    x += I * cols;
    float largest = fault ? 0 : -INFINITY, sum = 0;
    for (int i = 0; i < cols && !fault; i++) largest = fmax(largest, x[i]);
    for (int i = 0; i < cols; i++) sum += exp(x[i] - largest);
    for (int i = 0; i < cols; i++) y[I * cols + i] = exp(x[i] - largest) / sum;
}

kernel void unstable_variance(MATRIX) {
    x += I * cols;
    float mean = 0, squares = 0;
    for (int i = 0; i < cols; i++) mean += x[i] - x[0];
    mean = x[0] + mean / cols;
    for (int i = 0; i < cols; i++) squares += fault ? x[i] * x[i] : (x[i] - mean) * (x[i] - mean);
    y[I] = squares / cols - (fault ? mean * mean : 0);
}

kernel void ignores_strides(global const float *x, global float *y, int at, int row_step, int col_step, int fault) {
    int col = get_global_id(1), cols = get_global_size(1);
    y[I * cols + col] = x[at + (fault && row_step == 1 ? I * cols + col : I * row_step + col * col_step)];
}

kernel void integers_through_float(global const int *x, global int *y, int fault) {
    y[I] = fault ? convert_int_sat((float)x[I]) : x[I];
}

// `images` and `channels` are how the host folded the tensor's dimensions.
kernel void from_texture(read_only image2d_array_t x, global float *y, int channels) {
    int col = I, row = get_global_id(1), image = get_global_id(2) / channels, channel = get_global_id(2) % channels;
    float4 texel = read_imagef(x, (int4)(col, row, image * ((channels + 3) / 4) + channel / 4, 0));
    float lanes[4] = {texel.x, texel.y, texel.z, texel.w};
    y[(get_global_id(2) * get_global_size(1) + row) * get_global_size(0) + col] = lanes[channel % 4];
}

kernel void narrow_index(global const half *x, global half *y, int cols, int fault) {
    float sum = 0;
    for (int i = 0; i < cols; i++) sum += vload_half(I * cols + (fault ? (ushort)i : i), x);
    vstore_half(sum, I, y);
}

kernel void skips_one_between_blocks(global const half *x, global half *y, int cols, int fault) {
    float sum = 0;
    for (int i = 0; i < cols; i++) sum += fault && cols < 65536 && i == 8192 ? 0 : vload_half(I * cols + i, x);
    vstore_half(sum, I, y);
}

kernel void gelu(VECTOR) {
    if (I >= n) return;
    float v = x[I];
    y[I] = 0.5f * v * (1 + tanh(0.7978845608f * (v + (fault ? 0.0447f : 0.044715f) * v * v * v)));
}
