/* Which device a buffer is on, and what reports call it. */
#ifndef TRACKING_ANALYSIS_DEVICE_ID_H
#define TRACKING_ANALYSIS_DEVICE_ID_H

#include <tensalloc/allocator.h>

enum { DEVICE_NAME_SIZE = 32 };

/* Make one with device_id_of. Two are then equal exactly if their names are. */
struct device_id {
    ta_memory_kind kind;
    int type; /* DLPack's DLDeviceType, but 0 for CUDA */
    int ordinal;
};

/* All host memory is one device, and so is all pinned memory: they have no type or ordinal. */
struct device_id device_id_of(ta_memory_kind kind, int type, int ordinal);

/* The order of reports: the host, pinned memory, then devices. The result is as for qsort. */
int device_id_compare(struct device_id a, struct device_id b);

/* "cpu", "pinned", "cuda:0", "rocm:1" and so on. */
void device_id_name(struct device_id id, char name[DEVICE_NAME_SIZE]);

#endif
