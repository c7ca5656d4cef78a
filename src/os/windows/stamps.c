#include "os/stamps.h"

#include "os/windows/wide.h"

#define SYSTEM_KEY L"SOFTWARE\\Microsoft\\Windows NT\\CurrentVersion"
#define BOOT_KEY \
    L"SYSTEM\\CurrentControlSet\\Control\\Session Manager\\Memory Management\\PrefetchParameters"
#define DISPLAY_CLASS_KEY \
    L"SYSTEM\\CurrentControlSet\\Control\\Class\\{4d36e968-e325-11ce-bfc1-08002be10318}"

uint64_t stamp_file(uint64_t stamp, const char *path) {
    BY_HANDLE_FILE_INFORMATION info;
    if (!read_information(path, &info)) info = (BY_HANDLE_FILE_INFORMATION){0};
    int64_t facts[] = {info.nFileIndexHigh,
                       info.nFileIndexLow,
                       info.nFileSizeHigh,
                       info.nFileSizeLow,
                       info.ftLastWriteTime.dwHighDateTime,
                       info.ftLastWriteTime.dwLowDateTime};
    return stamp_numbers(stamp, facts, COUNT_OF(facts));
}

uint64_t stamp_contents(const char *path) {
    HANDLE file = open_shared(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, 0);
    if (file == INVALID_HANDLE_VALUE) return 0;
    FILE_BASIC_INFO info = {0};
    GetFileInformationByHandleEx(file, FileBasicInfo, &info, sizeof info);
    CloseHandle(file);
    return stamp_numbers(stamp_file(0, path), &(int64_t){info.ChangeTime.QuadPart}, 1);
}

static uint64_t stamp_value(uint64_t stamp, HKEY key, const wchar_t *below, const wchar_t *name) {
    char value[512];
    DWORD size = sizeof value;
    bool has_read = RegGetValueW(key, below, name, RRF_RT_ANY, NULL, value, &size) == ERROR_SUCCESS;
    return stamp_bytes(stamp, value, has_read ? size : 0);
}

uint64_t stamp_system(uint64_t stamp) {
    stamp = stamp_value(stamp, HKEY_LOCAL_MACHINE, SYSTEM_KEY, L"CurrentBuild");
    return stamp_value(stamp, HKEY_LOCAL_MACHINE, SYSTEM_KEY, L"UBR");
}

/* vulkan-1.dll stays as it is when a driver behind it is updated. */
static uint64_t stamp_drivers(uint64_t stamp) {
    HKEY adapters;
    if (RegOpenKeyExW(HKEY_LOCAL_MACHINE, DISPLAY_CLASS_KEY, 0, KEY_READ, &adapters)) return stamp;
    wchar_t name[256];
    for (DWORD i = 0; RegEnumKeyW(adapters, i, name, COUNT_OF(name)) == ERROR_SUCCESS; i++)
        stamp = stamp_value(stamp, adapters, name, L"DriverVersion");
    RegCloseKey(adapters);
    return stamp;
}

gpu_hardware gpu_hardware_under(const char *root) {
    gpu_hardware found = {
        .stamp = stamp_drivers(stamp_value(0, HKEY_LOCAL_MACHINE, BOOT_KEY, L"BootId"))};
    DISPLAY_DEVICEW adapter = {.cb = sizeof adapter};
    for (DWORD i = 0; !*root && EnumDisplayDevicesW(NULL, i, &adapter, 0); i++) {
        found.stamp = stamp_bytes(found.stamp, adapter.DeviceID, 2 * wcslen(adapter.DeviceID));
        adapter.DeviceID[strlen("PCI\\VEN_10DE")] = 0;
        char maker[64];
        if (narrow(adapter.DeviceID, maker, sizeof maker) &&
            has_word("PCI\\VEN_10DE PCI\\VEN_1002 PCI\\VEN_8086", slice_of(maker)))
            memcpy(found.node, maker, sizeof maker);
    }
    return found;
}
