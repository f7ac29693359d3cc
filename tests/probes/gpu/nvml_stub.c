/* An RTX 4090 as NVML shows it. Macros make it old, broken or limited. */
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#ifndef INIT
#define INIT 0
#endif
#ifndef COUNT
#define COUNT 1
#endif
#ifndef REFUSED
#define REFUSED 99
#endif
#ifndef SENSORS
#define SENSORS 0
#endif

typedef uint32_t u32;
typedef uint64_t u64;
#define MIB (1024ull * 1024)
#define SCALAR(name, type, value, code) int nvmlDeviceGet##name(void *h, type *out) { *out = value; return code; }

int nvmlInitWithFlags(u32 flags) {
#ifdef HANG
    for (;;) pause();
#endif
    return INIT;
}
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { strncpy(out, "570.86.15", size); return 0; }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = 12080; return 0; }
int nvmlDeviceGetCount_v2(u32 *out) { *out = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(u32 index, void **out) {
    *out = (void *)(uintptr_t)(index + 1);
    return index == REFUSED ? 4 : 0;
}
int nvmlDeviceGetName(void *h, char *out, u32 size) { strncpy(out, "NVIDIA GeForce RTX 4090", size); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *h, int *major, int *minor) { *major = 8; *minor = 9; return 0; }
int nvmlDeviceGetMemoryInfo(void *h, u64 *out) {
    out[0] = 24564 * MIB; out[1] = 20000 * MIB; out[2] = 4564 * MIB;
    return 0;
}
int nvmlDeviceGetUUID(void *h, char *out, u32 size) { strncpy(out, "GPU-5e1f0c3a-0000-4000-8000-00000000000a", size); return 0; }
int nvmlDeviceGetPciInfo_v3(void *h, u32 *out) { out[4] = 0; out[5] = 0x40 + (uintptr_t)h; out[6] = 0; return 0; }
/* Process 4242 has the second card open. An old driver has only version 2 of the call. */
#ifdef OLD
int nvmlDeviceGetComputeRunningProcesses_v2(void *h, u32 *count, u32 *out) {
#else
int nvmlDeviceGetComputeRunningProcesses_v3(void *h, u32 *count, u32 *out) {
#endif
    *count = (uintptr_t)h == 2;
    if (*count && !out) return 7;
    if (*count) out[0] = 4242;
    return 0;
}
int nvmlDeviceGetBAR1MemoryInfo(void *h, u64 *out) { out[0] = 256 * MIB; return 0; }
int nvmlDeviceGetUtilizationRates(void *h, u32 *out) { out[0] = 96 + (uintptr_t)h % 4; out[1] = 70; return SENSORS; }
int nvmlDeviceGetClockInfo(void *h, u32 type, u32 *out) { *out = type == 2 ? 10251 : 2520; return SENSORS; }
int nvmlDeviceGetMaxClockInfo(void *h, u32 type, u32 *out) { *out = type == 2 ? 10501 : 3105; return 0; }
SCALAR(MemoryBusWidth, u32, 384, 0)
SCALAR(MaxPcieLinkGeneration, u32, 4, 0)
SCALAR(MaxPcieLinkWidth, u32, 16, 0)
SCALAR(CurrPcieLinkGeneration, u32, 3, SENSORS)
SCALAR(CurrPcieLinkWidth, u32, 4, SENSORS)
SCALAR(PowerUsage, u32, 412500, SENSORS)

#ifdef OLD
int nvmlDeviceGetTemperature(void *h, u32 sensor, u32 *out) { *out = 83; return SENSORS; }
SCALAR(CurrentClocksThrottleReasons, u64, 0x1 | 0x4 | 0x20 | 0x8000, SENSORS)
#else
int nvmlDeviceGetTemperatureV(void *h, u32 *out) { out[2] = 83; return SENSORS; }
SCALAR(CurrentClocksEventReasons, u64, 0x1 | 0x4 | 0x20 | 0x8000, SENSORS)
int nvmlDeviceGetMemoryInfo_v2(void *h, u64 *out) {
    out[1] = 24564 * MIB; out[2] = 564 * MIB; out[3] = 20000 * MIB; out[4] = 4000 * MIB;
    return 0;
}
#endif
