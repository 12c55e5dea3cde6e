// Stands in for NVIDIA's driver, so that the real cuda.core and the farm's runtime can be driven without it.
// It runs no kernel. A launch of (long *y, void *p, short s, long pair[2]) writes what it was given to y.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void* context;
static int room = 48 << 10, fault;
static int unsupported() { return 801; }

extern "C" {
int cuGetProcAddress_v2(const char* name, void** found, int, unsigned long, int* status) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    if (!*found) *found = (void*)unsupported;
    if (status) *status = 0;
    return 0;
}
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuGetErrorName(int, const char** name) { return *name = "STAND_IN", 0; }
int cuGetErrorString(int, const char** text) { return *text = "the stand-in lacks this call", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceTotalMem(size_t* bytes, int) { return *bytes = 1 << 30, 0; }
int cuDeviceGetAttribute(int* value, int which, int) {
    // The limits of a block, then the compute capability and the shared memory that a block can opt in to.
    *value = which <= 3 ? 1024 : which == 4 ? 64 : which == 75 ? 8 : which == 76 ? 6 : which == 97 ? 100000 : 0;
    return 0;
}
int cuDevicePrimaryCtxRetain(void** primary, int) { return *primary = &context, 0; }
int cuDevicePrimaryCtxRelease(int) { return 0; }
int cuCtxSetCurrent(void* given) { return context = given, 0; }
int cuCtxGetCurrent(void** current) { return *current = context, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, context ? 0 : 201; }
int cuCtxSynchronize() { return fault; }
int cuLibraryLoadData(void** library, const char* code) { return *library = strdup(""), memcmp(code, "\177ELF", 4) ? 200 : 0; }
int cuLibraryUnload(void*) { return 0; }
int cuLibraryGetKernel(char** kernel, void*, const char* name) { return *kernel = strdup(name), 0; }
int cuKernelGetFunction(char** function, char* kernel) { return *function = kernel, context ? 0 : 201; }
// Attribute 0 is the most threads, 1 the static shared memory, and 8 the most dynamic shared memory.
int cuKernelGetAttribute(int* value, int which) { return *value = which == 0 ? 512 : which == 1 ? 1000 : 0, 0; }
int cuFuncSetAttribute(void*, int which, int value) { return room = value, which == 8 && value <= 99000 ? 0 : 1; }
int cuLaunchKernel(const char* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void* stream, void** values, void** extra) {
    if (strncmp(function, "_Z4echo", 7) || shared > room || stream || extra) return 1;
    long *y = *(long**)values[0], *pair = (long*)values[3];
    long given[] = {gx, gy, gz, bx, by, bz, shared, *(long*)values[1], *(short*)values[2], pair[0], pair[1]};
    if (y) memcpy(y, given, sizeof given);
    else fault = 700;
    return 0;
}
}
