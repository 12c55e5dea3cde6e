// Convolution and pooling over planes. One thread makes one element of the output.

// How a window slides along one dimension. windows.py packs it.
typedef struct {
    int extent;
    int outputs;
    int taps;
    int stride;
    int padding;
    int dilation;
} Slide;

// Where a tap of an output's window lies in the input. It may be in the padding.
FUNCTION int tap_at(Slide slide, int output, int tap) {
    return output * slide.stride - slide.padding + tap * slide.dilation;
}

FUNCTION bool is_inside(Slide slide, int at) { return 0 <= at && at < slide.extent; }

// `inputs` and `filters` count the channels of one group.
KERNEL void convolve(
    OUT(out), IN(x), IN(weight), IN(shift), VALUE(Slide) down, VALUE(Slide) across,
    VALUE(int) groups, VALUE(int) inputs, VALUE(int) filters, VALUE(int) count THREAD_IDS
) {
    int i = GLOBAL_ID;
    if (i >= count) return;
    int column = i % across.outputs;
    int row = i / across.outputs % down.outputs;
    int out_plane = i / across.outputs / down.outputs;
    int channel = out_plane % (groups * filters);
    int first_plane = out_plane / filters * inputs;

    int tap = channel * inputs * down.taps * across.taps;
    Number sum = 0;
    for (int plane = first_plane; plane < first_plane + inputs; plane++) {
        Number part = 0;
        for (int v = 0; v < down.taps; v++) {
            for (int u = 0; u < across.taps; u++, tap++) {
                int h = tap_at(down, row, v);
                int w = tap_at(across, column, u);
                // Padding is multiplied and not skipped: under an infinite weight it makes a NaN.
                bool inside = is_inside(down, h) && is_inside(across, w);
                Number value = inside ? LOAD(x, (plane * down.extent + h) * across.extent + w) : 0;
                part = plus(part, times(value, LOAD(weight, tap)));
            }
        }
        sum = plus(sum, part);
    }
    STORE(out, i, plus(sum, LOAD(shift, channel)));
}

KERNEL void pool_maximum(
    OUT(out), OUT(indices), IN(x), VALUE(Slide) down, VALUE(Slide) across, VALUE(int) count THREAD_IDS
) {
    int i = GLOBAL_ID;
    if (i >= count) return;
    int plane_start = i / across.outputs / down.outputs * down.extent * across.extent;
    Number best = LOWEST;
    int best_at = -1;
    for (int v = 0; v < down.taps; v++) {
        for (int u = 0; u < across.taps; u++) {
            int h = tap_at(down, i / across.outputs % down.outputs, v);
            int w = tap_at(across, i % across.outputs, u);
            if (!is_inside(down, h) || !is_inside(across, w)) continue;
            Number value = LOAD(x, plane_start + h * across.extent + w);
            if (best_at < 0 || value > best || is_nan(value)) {
                best = value;
                best_at = h * across.extent + w;
            }
        }
    }
    STORE(out, i, best);
    STORE_INTEGER(indices, i, best_at);
}

#if REAL

// The part of a window that is inside the input, and the window's length with its padding.
typedef struct {
    int first;
    int end;
    int padded;
} Span;

// A slide with no taps is adaptive: its windows share the input out evenly.
FUNCTION Span span_of(Slide slide, int output) {
    int first = tap_at(slide, output, 0);
    int end = min(first + slide.taps, slide.extent + slide.padding);
    if (slide.taps == 0) {
        first = (int)((i64)output * slide.extent / slide.outputs);
        end = (int)(((i64)(output + 1) * slide.extent + slide.outputs - 1) / slide.outputs);
    }
    Span span;
    span.first = max(first, 0);
    span.end = min(end, slide.extent);
    span.padded = end - first;
    return span;
}

// A `divisor` of zero stands for the window's own size.
KERNEL void pool_average(
    OUT(out), IN(x), VALUE(Slide) down, VALUE(Slide) across, VALUE(int) counts_padding, VALUE(int) divisor,
    VALUE(int) count THREAD_IDS
) {
    int i = GLOBAL_ID;
    if (i >= count) return;
    int plane = i / across.outputs / down.outputs;
    Span rows = span_of(down, i / across.outputs % down.outputs);
    Span columns = span_of(across, i % across.outputs);
    float sum = 0.0f;
    for (int h = rows.first; h < rows.end; h++) {
        float part = 0.0f;
        for (int w = columns.first; w < columns.end; w++)
            part += LOAD(x, (plane * down.extent + h) * across.extent + w);
        sum += part;
    }
    int size = counts_padding ? rows.padded * columns.padded
                              : (rows.end - rows.first) * (columns.end - columns.first);
    STORE(out, i, sum / (float)(divisor ? divisor : size));
}

#endif
