// Tensors in textures, laid out as MPSImage does. One thread makes or reads one texel.

// A tensor's shape, with the dimensions before its last three folded into `images`. textures.py packs it.
typedef struct {
    int images;
    int channels;
    int height;
    int width;
} Planes;

// A texel: where it is in the texture, and the image and the first of the four channels that it holds.
typedef struct {
    int x;
    int y;
    int slice;
    int image;
    int channel;
    bool exists;
} Place;

FUNCTION int slices_of(int channels) { return (channels + 3) / 4; }

FUNCTION Place place_of(Planes planes, int texel) {
    Place place;
    place.x = texel % planes.width;
    place.y = texel / planes.width % planes.height;
    place.slice = texel / planes.width / planes.height;
    place.image = place.slice / slices_of(planes.channels);
    place.channel = place.slice % slices_of(planes.channels) * 4;
    place.exists = place.image < planes.images;
    return place;
}

// The row-major position of one of a texel's four values.
FUNCTION int position_of(Planes planes, Place place, int lane) {
    int plane = place.image * planes.channels + place.channel + lane;
    return (plane * planes.height + place.y) * planes.width + place.x;
}

FUNCTION float lane_of(float4 texel, int lane) {
    return lane == 0 ? texel.x : lane == 1 ? texel.y : lane == 2 ? texel.z : texel.w;
}

#define READ_AT(image, place) READ_TEXEL(image, place.x, place.y, place.slice)
#define WRITE_AT(image, place, lanes) \
    WRITE_TEXEL(image, place.x, place.y, place.slice, TEXEL(lanes[0], lanes[1], lanes[2], lanes[3]))

KERNEL void pack_texels(TEXTURE_OUT out, IN(x), VALUE(Planes) planes THREAD_IDS) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float lanes[4];
    for (int lane = 0; lane < 4; lane++)
        lanes[lane] =
            place.channel + lane < planes.channels ? LOAD(x, position_of(planes, place, lane)) : 0.0f;
    WRITE_AT(out, place, lanes);
}

KERNEL void unpack_texels(OUT(out), TEXTURE_IN x, VALUE(Planes) planes THREAD_IDS) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float4 texel = READ_AT(x, place);
    for (int lane = 0; lane < 4 && place.channel + lane < planes.channels; lane++)
        STORE(out, position_of(planes, place, lane), lane_of(texel, lane));
}

KERNEL void add_texels(
    TEXTURE_OUT out, TEXTURE_IN x, TEXTURE_IN y, VALUE(int) halves, VALUE(Planes) planes THREAD_IDS
) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float4 left = READ_AT(x, place);
    float4 right = READ_AT(y, place);
    float lanes[4];
    for (int lane = 0; lane < 4; lane++) {
        float sum = lane_of(left, lane) + lane_of(right, lane);
        // A write to a texture of halves may round toward zero, so it gets nothing to round.
        lanes[lane] = halves ? round_to_half(sum) : sum;
    }
    WRITE_AT(out, place, lanes);
}

KERNEL void relu_texels(TEXTURE_OUT out, TEXTURE_IN x, VALUE(Planes) planes THREAD_IDS) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float4 texel = READ_AT(x, place);
    float lanes[4];
    for (int lane = 0; lane < 4; lane++) lanes[lane] = larger(lane_of(texel, lane), 0.0f);
    WRITE_AT(out, place, lanes);
}

// Unless `split`, the number of x's channels, is a multiple of four, each of y's moves to another lane.
KERNEL void join_channels(
    TEXTURE_OUT out, TEXTURE_IN x, TEXTURE_IN y, VALUE(int) split, VALUE(Planes) planes THREAD_IDS
) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float lanes[4];
    for (int lane = 0; lane < 4; lane++) {
        int channel = place.channel + lane;
        lanes[lane] = 0.0f;
        if (channel < split) {
            int slice = place.image * slices_of(split) + channel / 4;
            lanes[lane] = lane_of(READ_TEXEL(x, place.x, place.y, slice), lane);
        } else if (channel < planes.channels) {
            int slice = place.image * slices_of(planes.channels - split) + (channel - split) / 4;
            lanes[lane] = lane_of(READ_TEXEL(y, place.x, place.y, slice), (channel - split) % 4);
        }
    }
    WRITE_AT(out, place, lanes);
}

// Windows of two by two, of which the last may hang over the edge of the `height` by `width` input.
KERNEL void pool_texels(
    TEXTURE_OUT out, TEXTURE_IN x, VALUE(int) height, VALUE(int) width, VALUE(Planes) planes THREAD_IDS
) {
    Place place = place_of(planes, GLOBAL_ID);
    if (!place.exists) return;
    float lanes[4] = {LOWEST, LOWEST, LOWEST, LOWEST};
    for (int h = 2 * place.y; h < min(2 * place.y + 2, height); h++) {
        for (int w = 2 * place.x; w < min(2 * place.x + 2, width); w++) {
            float4 texel = READ_TEXEL(x, w, h, place.slice);
            for (int lane = 0; lane < 4; lane++) lanes[lane] = larger(lanes[lane], lane_of(texel, lane));
        }
    }
    WRITE_AT(out, place, lanes);
}
