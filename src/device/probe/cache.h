/* What the probe keeps between starts: a record for each driver, compiled kernels, and markers. A
 * cache that cannot be read or written is an empty one, so nothing here fails. */
#pragma once

#include "device/probe/candidate.h"

typedef struct {
    char text[CACHE_PATH_SIZE]; /* empty if there is nowhere to keep a cache */
} cache_path;

typedef struct {
    cache_path records, kernels, markers;
} cache_folders;

cache_folders cache_locate(void);

/* What a record depends on, besides its driver and the environment. */
typedef struct {
    uint64_t build;    /* all of it */
    uint64_t hardware; /* its list of devices */
    uint64_t cpu;      /* its speeds */
} cache_stamps;

/* A driver's devices. Of what is known about them, only passes are kept. */
typedef struct {
    size_t count;
    candidate devices[MAX_DRIVER_DEVICES];
} driver_record;

/* `driver` has a back end and a driver. True if the record's list is current. If not, the record
 * may still have passes for the devices that a new list has too. */
bool cache_read(const cache_path *folder, const cache_stamps *stamps, const device_info *driver,
                driver_record *record);
void cache_write(const cache_path *folder, const cache_stamps *stamps, const device_info *driver,
                 const driver_record *record);

/* Removes every record. */
void cache_forget(const cache_path *folder);
