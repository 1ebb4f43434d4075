/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's header and driven by the folder in $NVML_STAND_IN:
 *
 *   driver     "name number" lines: count, and init_error
 *   gpuN       "name number" lines: a reading, or NAME_error for the error that its query returns
 *   gpuN.PID   a process on that GPU, with a ring of the intervals in which it kept the GPU busy
 *   xidN       an Xid to deliver once
 *
 * The error -1 makes a call hang for ever. The key "error" applies to every query of that GPU.
 */
#include <dirent.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_PROCESSES 64
#define RING 1024
#define INDEX(device) ((int)(size_t)(device) - 1)
#define CHECK(name) do { int code = failure(device, name "_error"); if (code) return code; } while (0)

typedef struct { double start, end, effort; } interval; /* end is 0 while it lasts; effort scales the power */
typedef struct { unsigned pid; double busy, effort; } process;

static FILE *open_state(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
    return fopen(path, "r");
}

static double setting(const char *file_name, const char *key, double fallback) {
    char name[64];
    double value;
    FILE *file = open_state(file_name);
    while (file && fscanf(file, "%63s %lf", name, &value) == 2)
        if (!strcmp(name, key)) fallback = value;
    if (file) fclose(file);
    return fallback;
}

static double reading(nvmlDevice_t device, const char *key, double fallback) {
    char name[32];
    snprintf(name, sizeof name, "gpu%d", INDEX(device));
    return setting(name, key, fallback);
}

static int or_hang(int code) {
    while (code == -1) pause();
    return code;
}

static int failure(nvmlDevice_t device, const char *key) {
    return or_hang(reading(device, key, reading(device, "error", 0)));
}

/* Like the real driver, this looks at the last second only. */
static unsigned processes(nvmlDevice_t device, process *found) {
    static interval ring[RING];
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = clock.tv_sec + clock.tv_nsec / 1e9;
    unsigned count = 0;
    DIR *folder = opendir(getenv("NVML_STAND_IN"));
    for (struct dirent *entry; count < MAX_PROCESSES && (entry = readdir(folder));) {
        int index, pid;
        if (sscanf(entry->d_name, "gpu%d.%d", &index, &pid) != 2 || index != INDEX(device) || kill(pid, 0)) continue;
        FILE *file = open_state(entry->d_name);
        size_t length = file ? fread(ring, sizeof *ring, RING, file) : 0;
        if (file) fclose(file);
        process *each = &found[count++];
        *each = (process){pid, 0, 0};
        for (size_t i = 0; i < length; i++) {
            double start = ring[i].start > now - 1 ? ring[i].start : now - 1;
            double end = ring[i].end && ring[i].end < now ? ring[i].end : now;
            if (ring[i].start && end > start) each->busy += end - start, each->effort += (end - start) * ring[i].effort;
        }
    }
    closedir(folder);
    return count;
}

static process load(nvmlDevice_t device) {
    process found[MAX_PROCESSES], total = {0, 0, 0};
    for (unsigned i = 0, count = processes(device, found); i < count; i++)
        total.busy += found[i].busy, total.effort += found[i].effort;
    return (process){0, total.busy < 1 ? total.busy : 1, total.effort < 1 ? total.effort : 1};
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return or_hang(setting("driver", "init_error", 0)); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t code) { return "Stand-in error"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("driver", "count", 1);
    return or_hang(setting("driver", "init_error", 0));
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = (nvmlDevice_t)(size_t)(index + 1);
    return failure(*device, "handle_error");
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    CHECK("uuid");
    snprintf(uuid, length, "GPU-00000000-0000-0000-0000-%012d", INDEX(device));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    CHECK("name");
    snprintf(name, length, "Stand-in GPU");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    CHECK("utilization");
    process now = load(device);
    rates->gpu = reading(device, "utilization", 100 * now.busy + 0.5);
    rates->memory = reading(device, "memory_utilization", now.effort > 0.2 * now.busy ? 50 * now.effort : 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    CHECK("memory");
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = 80ULL << 30;
    memory->used = reading(device, "memory", 1 << 30);
    memory->reserved = 0;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

#define QUERY(function, type, key, fallback, ...) \
    nvmlReturn_t function(nvmlDevice_t device, ##__VA_ARGS__, type *value) { \
        CHECK(key); \
        *value = reading(device, key, fallback); \
        return NVML_SUCCESS; \
    }

QUERY(nvmlDeviceGetPowerUsage, unsigned, "power", 60000 + 330000 * load(device).effort)
QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit", 400000)
QUERY(nvmlDeviceGetTemperature, unsigned, "temperature", 55, nvmlTemperatureSensors_t sensor)
QUERY(nvmlDeviceGetClockInfo, unsigned, "clock", 1400, nvmlClockType_t clock)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons", 0)
QUERY(nvmlDeviceGetTotalEccErrors, unsigned long long, "ecc", 0, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t counter)

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *room, nvmlProcessInfo_t *list) {
    CHECK("processes");
    process found[MAX_PROCESSES];
    unsigned count = processes(device, found), had = *room;
    *room = count;
    if (count > had) return NVML_ERROR_INSUFFICIENT_SIZE;
    unsigned long long used = reading(device, "process_memory_hidden", 0) ? NVML_VALUE_NOT_AVAILABLE : 1LL << 30;
    for (unsigned i = 0; i < count; i++) list[i] = (nvmlProcessInfo_t){.pid = found[i].pid, .usedGpuMemory = used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(
    nvmlDevice_t device, nvmlProcessUtilizationSample_t *list, unsigned *room, unsigned long long seen
) {
    CHECK("process_utilization");
    process found[MAX_PROCESSES];
    unsigned busy = 0;
    for (unsigned i = 0, count = processes(device, found); i < count; i++)
        if (found[i].busy > 0 && busy++ < *room && list)
            list[busy - 1] = (nvmlProcessUtilizationSample_t){found[i].pid, seen + 1, 100 * found[i].busy + 0.5};
    if (!busy) return NVML_ERROR_NOT_FOUND;
    *room = list ? busy : MAX_PROCESSES;
    return list ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

static unsigned long long registered;

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = (nvmlEventSet_t)&registered;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long kinds, nvmlEventSet_t set) {
    CHECK("events");
    if (kinds & nvmlEventTypeXidCriticalError) registered |= 1ULL << INDEX(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout) {
    for (size_t index = 0; index < 64; index++) {
        char name[32], path[4096];
        snprintf(name, sizeof name, "xid%zu", index);
        int xid = registered >> index & 1 ? setting(name, "xid", 0) : 0;
        if (!xid) continue;
        snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
        unlink(path);
        *event = (nvmlEventData_t){(nvmlDevice_t)(index + 1), nvmlEventTypeXidCriticalError, xid};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}
