/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's header and driven by the folder in $NVML_STAND_IN:
 *
 *   driver     "name number" lines: count, and init_error
 *   gpuN       "name number" lines: a reading, or NAME_error for the error that its query returns
 *   gpuN.PID   a process on that GPU, with a ring of the intervals in which it kept the GPU busy
 *   own.PID    "name number" lines for that process: memory, instance (of MIG) and mps
 *   xidN       an Xid to deliver once
 *
 * The error -1 makes a call hang for ever. The key "error" applies to every query of that GPU.
 * With -DDRIVER=470 or 535 it lists processes as that driver, or the first of that series, does.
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
#define INDEX(device) (((int)(size_t)(device) & 255) - 1)
#define INSTANCE(device) ((int)(size_t)(device) >> 8) /* of a MIG device, from 1 */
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

static double own(unsigned pid, const char *key, double fallback) {
    char name[32];
    snprintf(name, sizeof name, "own.%u", pid);
    return setting(name, key, fallback);
}

static double seconds(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.tv_sec + clock.tv_nsec / 1e9;
}

/* With their shares of the time from `since` until now. With `since` 0 it only lists them. */
static unsigned processes(nvmlDevice_t device, process *found, double since) {
    static interval ring[RING];
    double now = seconds();
    unsigned count = 0;
    DIR *folder = opendir(getenv("NVML_STAND_IN"));
    for (struct dirent *entry; count < MAX_PROCESSES && (entry = readdir(folder));) {
        int index, pid;
        if (sscanf(entry->d_name, "gpu%d.%d", &index, &pid) != 2 || index != INDEX(device) || kill(pid, 0)) continue;
        if (INSTANCE(device) && own(pid, "instance", 1) != INSTANCE(device)) continue;
        FILE *file = since ? open_state(entry->d_name) : NULL;
        size_t length = file ? fread(ring, sizeof *ring, RING, file) : 0;
        if (file) fclose(file);
        process *each = &found[count++];
        *each = (process){pid, 0, 0};
        for (size_t i = 0; i < length; i++) {
            double start = ring[i].start > since ? ring[i].start : since;
            double end = ring[i].end && ring[i].end < now ? ring[i].end : now;
            double share = (end - start) / (now - since);
            if (ring[i].start && end > start) each->busy += share, each->effort += share * ring[i].effort;
        }
    }
    closedir(folder);
    return count;
}

static process load(nvmlDevice_t device, double since) {
    process found[MAX_PROCESSES], total = {0, 0, 0};
    for (unsigned i = 0, count = processes(device, found, since); i < count; i++)
        total.busy += found[i].busy, total.effort += found[i].effort;
    return (process){0, total.busy < 1 ? total.busy : 1, total.effort < 1 ? total.effort : 1};
}

/* A kernel that only polls keeps the GPU busy, and moves no memory. */
static double work(process load) { return load.effort > 0.2 * load.busy ? load.effort : 0; }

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
    snprintf(uuid, length, "GPU-00000000-0000-0000-0000-%012d", (int)reading(device, "serial", INDEX(device)));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    CHECK("name");
    snprintf(name, length, "Stand-in GPU");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    CHECK("utilization");
    process now = load(device, seconds() - 1); /* like the real driver, the last second only */
    rates->gpu = reading(device, "utilization", 100 * now.busy + 0.5);
    rates->memory = reading(device, "memory_utilization", 50 * work(now));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    CHECK("memory");
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = 80ULL << 30;
    process found[MAX_PROCESSES];
    memory->used = reading(device, "memory", 1 << 30);
    for (unsigned i = 0, count = processes(device, found, 0); i < count; i++) memory->used += own(found[i].pid, "memory", 0);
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

QUERY(nvmlDeviceGetPowerUsage, unsigned, "power", 60000 + 330000 * load(device, seconds() - 1).effort)
QUERY(nvmlDeviceGetMinorNumber, unsigned, "minor", INDEX(device))
QUERY(nvmlDeviceGetMaxMigDeviceCount, unsigned, "instances", 0)
QUERY(nvmlDeviceGetGpuInstanceId, unsigned, "instance", INSTANCE(device))
QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit", 400000)
QUERY(nvmlDeviceGetTemperature, unsigned, "temperature", 55, nvmlTemperatureSensors_t sensor)
QUERY(nvmlDeviceGetClockInfo, unsigned, "clock", 1400, nvmlClockType_t clock)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons", 0)
QUERY(nvmlDeviceGetTotalEccErrors, unsigned long long, "ecc", 0, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t counter)

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    static double joules[256], asked[256];
    CHECK("energy");
    double now = seconds(), since = asked[INDEX(device)] ? asked[INDEX(device)] : now - 1;
    joules[INDEX(device)] += (now - since) * reading(device, "power", 60000 + 330000 * load(device, since).effort) / 1000;
    asked[INDEX(device)] = now;
    *energy = 1000 * joules[INDEX(device)];
    return NVML_SUCCESS;
}

/* One sample stands for all that the real driver takes, six a second. */
nvmlReturn_t nvmlDeviceGetSamples(
    nvmlDevice_t device, nvmlSamplingType_t kind, unsigned long long seen, nvmlValueType_t *type, unsigned *count,
    nvmlSample_t *samples
) {
    CHECK("samples");
    *type = NVML_VALUE_TYPE_UNSIGNED_INT, *count = 1;
    if (!samples) return NVML_SUCCESS;
    process mean = load(device, seen ? seen / 1e6 : seconds() - 1);
    samples->timeStamp = seconds() * 1e6;
    samples->sampleValue.uiVal = kind == NVML_GPU_UTILIZATION_SAMPLES
        ? reading(device, "utilization", 100 * mean.busy + 0.5)
        : reading(device, "memory_utilization", 50 * work(mean));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(
    nvmlDevice_t device, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed
) {
    CHECK("rows");
    *correctable = 0, *uncorrectable = reading(device, "rows", 0);
    *pending = reading(device, "rows_pending", 0), *failed = reading(device, "rows_failed", 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    CHECK("fields");
    for (nvmlFieldValue_t *each = values; each < values + count; each++) {
        int is_action = each->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
        each->nvmlReturn = is_action ? reading(device, "action_error", 0) : NVML_ERROR_NOT_SUPPORTED;
        each->valueType = NVML_VALUE_TYPE_UNSIGNED_INT, each->value.uiVal = reading(device, "action", 0);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    CHECK("mig");
    *current = *pending = reading(device, "instances", 0) > 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    *instance = (nvmlDevice_t)((size_t)device | (index + 1) << 8);
    return NVML_SUCCESS;
}

struct nvmlGpmSample_st { nvmlDevice_t device; double taken; };

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    CHECK("gpm_support");
    support->isSupportedDevice = reading(device, "gpm", 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { return *sample = calloc(1, sizeof **sample), NVML_SUCCESS; }

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
    CHECK("gpm");
    *sample = (struct nvmlGpmSample_st){(nvmlDevice_t)((size_t)device | instance << 8), seconds()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) { return nvmlGpmMigSampleGet(device, 0, sample); }

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
    if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (query->sample2->taken - query->sample1->taken < 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    process mean = load(query->sample1->device, query->sample1->taken);
    for (nvmlGpmMetric_t *each = query->metrics; each < query->metrics + query->numMetrics; each++) {
        each->nvmlReturn = NVML_SUCCESS;
        switch (each->metricId) {
            case NVML_GPM_METRIC_GRAPHICS_UTIL: each->value = 100 * mean.busy; break;
            case NVML_GPM_METRIC_SM_UTIL: each->value = (work(mean) ? 90 : 18) * mean.busy; break;
            case NVML_GPM_METRIC_ANY_TENSOR_UTIL: each->value = 40 * work(mean); break;
            case NVML_GPM_METRIC_DRAM_BW_UTIL: each->value = 30 * work(mean); break;
            case NVML_GPM_METRIC_PCIE_TX_PER_SEC: each->value = 10 * work(mean); break;
            case NVML_GPM_METRIC_PCIE_RX_PER_SEC: each->value = 200 * work(mean); break;
            default: each->nvmlReturn = NVML_ERROR_NOT_SUPPORTED; /* it has no NVLink */
        }
    }
    return NVML_SUCCESS;
}

#if DRIVER == 535
typedef struct { nvmlProcessInfo_t usual; unsigned long long protected_memory; } record;
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device, nvmlConfComputeMemSizeInfo_t *sizes) {
    return NVML_ERROR_NOT_SUPPORTED;
}
#else
typedef struct { nvmlProcessInfo_t usual; } record;
#endif

static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *room, void *list, int clients) {
    CHECK("processes");
    process found[MAX_PROCESSES];
    unsigned count = 0, had = *room;
    for (unsigned i = 0, all = processes(device, found, 0); i < all; i++) {
        unsigned pid = found[i].pid, instance = reading(device, "instances", 0) ? own(pid, "instance", 1) : 0xFFFFFFFF;
        unsigned long long used = (1LL << 30) + own(pid, "memory", 0);
        if (reading(device, "process_memory_hidden", 0)) used = NVML_VALUE_NOT_AVAILABLE;
        unsigned listed = pid + setting("driver", "list_pid_offset", 0); /* an older driver gives a container the host's */
        if (own(pid, "mps", 0) == clients && count++ < had) ((record *)list)[count - 1] = (record){{listed, used, instance}};
    }
    *room = count;
    return count > had ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#if DRIVER == 470
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *room, nvmlProcessInfo_v2_t *list) {
    return list_processes(device, room, list, 0);
}
#else
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *room, nvmlProcessInfo_t *list) {
    return list_processes(device, room, list, 0);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *room, nvmlProcessInfo_t *list) {
    return list_processes(device, room, list, 1);
}
#endif

nvmlReturn_t nvmlDeviceGetProcessUtilization(
    nvmlDevice_t device, nvmlProcessUtilizationSample_t *list, unsigned *room, unsigned long long seen
) {
    CHECK("process_utilization");
    process found[MAX_PROCESSES];
    unsigned busy = 0;
    /* In a container, driver 560 lists the container's pids, but gives the host's here. */
    unsigned offset = setting("driver", "sample_pid_offset", 0);
    for (unsigned i = 0, count = processes(device, found, seconds() - 1); i < count; i++)
        if (found[i].busy > 0 && busy++ < *room && list)
            list[busy - 1] =
                (nvmlProcessUtilizationSample_t){found[i].pid + offset, seen + 1, 100 * found[i].busy + 0.5};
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
