/* A stand-in for libnvidia-ml.so.1. It answers from the folder that STAND_IN_GPUS names:
 *
 *   0/, 1/, ...       the cards that are visible, in order; 0/mig0/ is a slice
 *   0/power_mw, ...   a file for each figure, in NVML's unit; without it, "not supported"
 *   0/compute/PID     a process, with "BYTES PERCENT"; also mps/ and graphics/
 *   0/samples         the buffer of utilization samples, with "MICROSECONDS PERCENT" on each line
 *   0/fault.NAME      what nvmlNAME does: an error code, "slow", "hang" or "crash"; fault.all for every call
 *   0/readings        gains a line each time that its reasons for throttling are read
 *   0/dev             stands for /dev/nvidiaN, and is kept open as the real library keeps that
 *
 * A fault in the top folder holds for every card.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, WRONG_VERSION = 25 };
typedef const char *Device; /* Its folder. */
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time_us; unsigned sm, memory, encoder, decoder; } ProcessSample;
typedef struct { u64 time_us; union { double d; unsigned u; } value; } Sample;
typedef struct { unsigned version; u64 total, reserved, free, used; } MemoryV2;
typedef struct { char folder[512]; u64 time_us; } GpmSample;
typedef struct { unsigned id; int status; double value; char *names[3]; } Metric;
typedef struct { unsigned version, count; GpmSample *first, *second; Metric metrics[]; } GpmQuery;

static const char *top(void) { return getenv("STAND_IN_GPUS"); }

static u64 now_us(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return now.tv_sec * 1000000ULL + now.tv_usec;
}

static int text(Device folder, const char *name, char *out, unsigned size) {
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return UNSUPPORTED;
    out[fread(out, 1, size - 1, file)] = 0;
    fclose(file);
    return OK;
}

static int wide(Device folder, const char *name, u64 *out) {
    char value[64];
    if (text(folder, name, value, sizeof value)) return UNSUPPORTED;
    *out = strtoull(value, NULL, 0);
    return OK;
}

static int number(Device folder, const char *name, unsigned *out) {
    u64 value;
    if (wide(folder, name, &value)) return UNSUPPORTED;
    *out = value;
    return OK;
}

static int fault(Device folder, const char *function) {
    char name[128], what[16];
    snprintf(name, sizeof name, "fault.%s", function + strlen("nvml"));
    if (text(folder, name, what, sizeof what) && text(folder, "fault.all", what, sizeof what) &&
        text(top(), name, what, sizeof what))
        return OK;
    while (!strcmp(what, "hang")) pause();
    if (!strcmp(what, "slow")) sleep(2);
    if (!strcmp(what, "crash")) *(volatile int *)0 = 0;
    return atoi(what);
}

#define FAULT(folder) do { int code = fault(folder, __func__); if (code) return code; } while (0)
#define NUMBER(function, name) \
    int function(Device device, unsigned *out) { FAULT(device); return number(device, name, out); }
#define TEXT(function, name) int function(Device device, char *out, unsigned size) \
    { FAULT(device); return text(device, name, out, size); }
#define PROCESSES(function, kind) int function(Device device, unsigned *count, Process *out) \
    { FAULT(device); return processes(device, kind, count, out, NULL); }

static int child(Device folder, const char *prefix, unsigned index, Device *out) {
    char *path;
    if (asprintf(&path, "%s/%s%u", folder, prefix, index) < 0 || access(path, F_OK)) return NOT_FOUND;
    *out = path;
    return OK;
}

static int processes(Device device, const char *kind, unsigned *count, Process *out, ProcessSample *use) {
    char path[1024], line[64];
    unsigned found = 0, room = out || use ? *count : 0;
    snprintf(path, sizeof path, "%s/%s", device, kind);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        unsigned pid = atoi(entry->d_name), percent;
        u64 bytes;
        if (!pid || text(path, entry->d_name, line, sizeof line)) continue;
        if (sscanf(line, "%llu %u", &bytes, &percent) != 2) continue;
        if (out && found < room) out[found] = (Process){pid, bytes, ~0u, ~0u};
        if (use && found < room) use[found] = (ProcessSample){pid, now_us(), percent, 0, 0, 0};
        found++;
    }
    if (folder) closedir(folder);
    *count = found;
    return found > room ? TOO_SMALL : OK;
}

enum { NO_ATTACH = 2, MOST_OPEN = 256 };
static int open_devices[MOST_OPEN], open_count;

static void attach(Device card) {
    char path[1024];
    snprintf(path, sizeof path, "%s/dev", card);
    if (open_count < MOST_OPEN) open_devices[open_count++] = open(path, O_RDONLY | O_CLOEXEC);
}

int nvmlInitWithFlags(unsigned flags) {
    Device card;
    FAULT(top());
    for (unsigned index = 0; !(flags & NO_ATTACH) && !child(top(), "", index, &card); index++) attach(card);
    return OK;
}

int nvmlShutdown(void) {
    while (open_count) close(open_devices[--open_count]);
    return OK;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(top(), "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(int *out) { return number(top(), "cuda", (unsigned *)out); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    Device device;
    for (*count = 0; !child(top(), "", *count, &device);) ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
    if (child(top(), "", index, out)) return INVALID;
    FAULT(*out);
    attach(*out);
    return OK;
}

/* Card N is at 0000:N0:00.0. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, Device *out) {
    return nvmlDeviceGetHandleByIndex_v2(address[5] - '0', out);
}

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
NUMBER(nvmlDeviceGetMinorNumber, "minor")
NUMBER(nvmlDeviceGetPowerUsage, "power_mw")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, "limit_mw")
NUMBER(nvmlDeviceGetGpuInstanceId, "gpu_instance")
NUMBER(nvmlDeviceGetComputeInstanceId, "compute_instance")
NUMBER(nvmlDeviceGetMaxMigDeviceCount, "most_slices")
PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    return number(device, "mig", current) || number(device, "mig", pending) ? UNSUPPORTED : OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device *out) {
    return child(device, "mig", index, out);
}

int nvmlDeviceGetUtilizationRates(Device device, unsigned *out) {
    FAULT(device);
    return number(device, "busy", out) || number(device, "memory_busy", out + 1) ? UNSUPPORTED : OK;
}

enum { MOST_SAMPLES = 100 };

/* The file `samples`, or else two new samples, 5 either side of the mean. NVML's header does not say
 * where the clock of their timestamps starts, so here it is not the wall clock. */
static int buffered(Device device, int kind, Sample *out) {
    char lines[4096];
    unsigned mean;
    int count = 0, length;
    if (!text(device, "samples", lines, sizeof lines)) {
        for (char *at = lines; count < MOST_SAMPLES; at += length, count++)
            if (sscanf(at, "%llu %u%n", &out[count].time_us, &out[count].value.u, &length) != 2) break;
        return count;
    }
    if (number(device, kind == 1 ? "sampled_busy" : "memory_busy", &mean)) return -1;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (; count < 2; count++)
        out[count] = (Sample){now.tv_sec * 1000000ULL + now.tv_nsec / 1000, {.u = mean - 5 + 10 * count}};
    return count;
}

int nvmlDeviceGetSamples(Device device, int kind, u64 seen_us, int *type, unsigned *count, Sample *out) {
    Sample all[MOST_SAMPLES];
    FAULT(device);
    int size = buffered(device, kind, all);
    if (size < 0) return UNSUPPORTED;
    unsigned found = 0;
    for (int i = 0; i < size && (!out || found < *count); i++) {
        if (all[i].time_us <= seen_us) continue;
        if (out) out[found] = all[i];
        found++;
    }
    *type = 1, *count = found;
    return found ? OK : NOT_FOUND;
}

int nvmlDeviceGetProcessUtilization(Device device, ProcessSample *out, unsigned *count, u64 since_us) {
    FAULT(device);
    int status = processes(device, "compute", count, NULL, out);
    return *count ? status : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, MemoryV2 *out) {
    FAULT(device);
    if (out->version != (sizeof *out | 2 << 24)) return WRONG_VERSION;
    if (wide(device, "total_bytes", &out->total) || wide(device, "used_bytes", &out->used)) return UNSUPPORTED;
    out->reserved = 256 << 20, out->free = out->total - out->used - out->reserved;
    return OK;
}

int nvmlDeviceGetMemoryInfo(Device device, u64 *out) {
    FAULT(device);
    if (wide(device, "total_bytes", out) || wide(device, "used_bytes", out + 2)) return UNSUPPORTED;
    out[2] += 256 << 20, out[1] = out[0] - out[2];
    return OK;
}

/* In millijoules. It has its own wattage, so that a test can tell it from integrated power. */
int nvmlDeviceGetTotalEnergyConsumption(Device device, u64 *out) {
    unsigned watts;
    FAULT(device);
    if (number(device, "counter_w", &watts)) return UNSUPPORTED;
    *out = now_us() / 1000 * watts;
    return OK;
}

int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *out) {
    FAULT(device);
    return number(device, "degrees", out);
}

int nvmlDeviceGetClockInfo(Device device, int kind, unsigned *out) {
    FAULT(device);
    return number(device, kind == 1 ? "sm_mhz" : kind == 2 ? "memory_mhz" : "other_mhz", out);
}

int nvmlDeviceGetMaxClockInfo(Device device, int kind, unsigned *out) {
    FAULT(device);
    return number(device, kind == 1 ? "max_sm_mhz" : "other_mhz", out);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, u64 *out) {
    char path[1024];
    FAULT(device);
    snprintf(path, sizeof path, "%s/readings", device);
    FILE *tally = fopen(path, "a");
    if (tally) fputc('\n', tally), fclose(tally);
    return wide(device, "reasons", out);
}

int nvmlDeviceGetPcieThroughput(Device device, int way, unsigned *out) {
    FAULT(device);
    usleep(20000);
    return number(device, way == 0 ? "sent_kb" : "received_kb", out);
}

int nvmlGpmQueryDeviceSupport(Device device, unsigned *out) {
    if (out[0] != 1) return WRONG_VERSION;
    if (number(device, "gpm", out + 1)) out[1] = 0;
    return OK;
}

int nvmlGpmSampleAlloc(GpmSample **out) { *out = calloc(1, sizeof **out); return OK; }

int nvmlGpmSampleGet(Device device, GpmSample *sample) {
    FAULT(device);
    snprintf(sample->folder, sizeof sample->folder, "%s", device);
    sample->time_us = now_us();
    return OK;
}

int nvmlGpmMigSampleGet(Device device, unsigned instance, GpmSample *sample) {
    Device slice;
    for (unsigned index = 0, id; index < 7; index++)
        if (!child(device, "mig", index, &slice) && !number(slice, "gpu_instance", &id) && id == instance)
            return nvmlGpmSampleGet(slice, sample);
    return INVALID;
}

/* The file gpm2 holds metric 2. */
int nvmlGpmMetricsGet(GpmQuery *query) {
    if (query->version != 1) return WRONG_VERSION;
    if (!query->first->time_us || query->second->time_us <= query->first->time_us) return INVALID;
    for (Metric *metric = query->metrics; metric < query->metrics + query->count; metric++) {
        char name[16], value[64] = "0";
        snprintf(name, sizeof name, "gpm%u", metric->id);
        metric->status = text(query->second->folder, name, value, sizeof value);
        metric->value = strtod(value, NULL);
    }
    return OK;
}

/* All of libcuda.so.1 that a kernel asks before it loads CuPy. */
int cuInit(unsigned flags) { return fault(top(), "nvmlcuInit"); }
int cuDriverGetVersion(int *out) { return nvmlSystemGetCudaDriverVersion(out); }
int cuDeviceGetCount(int *out) { return nvmlDeviceGetCount_v2((unsigned *)out); }
