#include "os/resources.h"

#include "os/windows/wide.h"

const char *system_root(void) {
    const char *root = getenv("KEEL_TEST_ROOT");
    return root ? root : "";
}

/* Efficiency cores count too: the pool's faster threads take work from its slower ones. */
int usable_cores(void) {
    DWORD size = 0;
    DWORD_PTR allowed = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &size);
    char *cores = malloc(size);
    int count = 0;
    if (!cores || !GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)cores, &size))
        size = 0;
    for (DWORD at = 0; at < size;) {
        const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *core = (const void *)(cores + at);
        const GROUP_AFFINITY *threads = core->Processor.GroupMask;
        /* A mask covers one group of 64, so it counts only where a user has narrowed it. */
        count += allowed == all || (threads->Group == 0 && threads->Mask & allowed);
        at += core->Size;
    }
    free(cores);
    return MAX(count, 1);
}

/* An allocation must also fit within the commit limit. */
uint64_t usable_memory(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return MIN(memory.ullAvailPhys, memory.ullAvailPageFile);
}
