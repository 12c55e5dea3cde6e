kernel void scale(global const float *x, global float *y, float by) {
    y[get_global_id(0)] = x[get_global_id(0)] * by;
}
