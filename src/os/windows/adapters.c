#include "os/adapters.h"

#include "os/windows/wide.h"

#include <cfgmgr32.h>
#include <devguid.h>
#include <setupapi.h>

/* Of a list, the first item. */
static wide_text property_of(HDEVINFO all, SP_DEVINFO_DATA *device, DWORD property) {
    wide_text value = {L""};
    SetupDiGetDeviceRegistryPropertyW(all, device, property, NULL, (BYTE *)value.text, PATH_MAX,
                                      NULL);
    return value;
}

static void read_driver(HDEVINFO all, SP_DEVINFO_DATA *device, display_adapter *adapter) {
    if (_wcsicmp(property_of(all, device, SPDRP_SERVICE).text, L"BasicDisplay") == 0) return;
    HKEY key = SetupDiOpenDevRegKey(all, device, DICS_FLAG_GLOBAL, 0, DIREG_DRV, KEY_READ);
    if (key == INVALID_HANDLE_VALUE) return;
    wchar_t version[sizeof adapter->driver];
    if (RegGetValueW(key, NULL, L"DriverVersion", RRF_RT_REG_SZ, NULL, version,
                     &(DWORD){sizeof version}) == ERROR_SUCCESS)
        narrow(version, adapter->driver, sizeof adapter->driver - 1);
    RegCloseKey(key);
}

static display_adapter describe(HDEVINFO all, SP_DEVINFO_DATA *device) {
    display_adapter adapter = {0};
    narrow(property_of(all, device, SPDRP_DEVICEDESC).text, adapter.name, sizeof adapter.name - 1);
    wide_text id = property_of(all, device, SPDRP_HARDWAREID);
    static const wchar_t start[] = L"PCI\\VEN_";
    if (_wcsnicmp(id.text, start, wcslen(start)) == 0)
        adapter.vendor = (int)wcstol(id.text + wcslen(start), NULL, 16);
    read_driver(all, device, &adapter);
    ULONG status = 0, problem = 0;
    if (CM_Get_DevNode_Status(&status, &problem, device->DevInst, 0) == CR_SUCCESS &&
        (status & DN_HAS_PROBLEM))
        adapter.problem = (int)problem;
    return adapter;
}

size_t display_adapters(display_adapter *found, size_t capacity) {
    HDEVINFO all = SetupDiGetClassDevsW(&GUID_DEVCLASS_DISPLAY, NULL, NULL, DIGCF_PRESENT);
    if (all == INVALID_HANDLE_VALUE) return 0;
    size_t count = 0;
    SP_DEVINFO_DATA device = {.cbSize = sizeof device};
    while (count < capacity && SetupDiEnumDeviceInfo(all, (DWORD)count, &device))
        found[count++] = describe(all, &device);
    SetupDiDestroyDeviceInfoList(all);
    return count;
}
