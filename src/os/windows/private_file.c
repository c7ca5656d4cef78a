#include "os/private_file.h"

#include <errno.h>
#include <stdio.h>

#include "os/file.h"
#include "os/tree.h"
#include "os/windows/wide.h"

#include <aclapi.h>
#include <sddl.h>

typedef union {
    TOKEN_USER about;
    char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
} user_record;

static bool find_user(user_record *user) {
    HANDLE token;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) return false;
    bool found = GetTokenInformation(token, TokenUser, user, sizeof *user, &(DWORD){0});
    CloseHandle(token);
    return found;
}

/* Owned by this user, who alone has rights, whatever the folder above would pass on. The caller
 * frees the descriptor with LocalFree. */
static bool own_rights(SECURITY_ATTRIBUTES *rights) {
    user_record user;
    char *id, rules[512];
    *rights = (SECURITY_ATTRIBUTES){.nLength = sizeof *rights};
    if (!find_user(&user) || !ConvertSidToStringSidA(user.about.User.Sid, &id)) return set_errno();
    snprintf(rules, sizeof rules, "O:%sD:P(A;OICI;FA;;;%s)", id, id);
    LocalFree(id);
    return ConvertStringSecurityDescriptorToSecurityDescriptorA(
               rules, SDDL_REVISION_1, &rights->lpSecurityDescriptor, NULL) ||
           set_errno();
}

keel_status private_folder_make(const char *path, keel_error *err) {
    TRY(make_parent_folders(path, err));
    SECURITY_ATTRIBUTES rights;
    if (own_rights(&rights) && !CreateDirectoryW(wide_path(path).text, &rights)) set_errno();
    LocalFree(rights.lpSecurityDescriptor);
    if (!file_is_folder(path)) return FAIL_FILE(err, "make", path);
    HANDLE trial = open_shared(path, FILE_ADD_FILE, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (trial == INVALID_HANDLE_VALUE) return FAIL_FILE(err, "write in", path);
    CloseHandle(trial);
    return KEEL_OK;
}

keel_status private_file_create(const char *path, private_file *file, keel_error *err) {
    file_discard(path);
    *file = (private_file){NO_HANDLE, path, 0};
    SECURITY_ATTRIBUTES rights;
    if (!own_rights(&rights)) return FAIL_FILE(err, "create", path);
    file->handle =
        (os_handle)CreateFileW(wide_path(path).text, GENERIC_WRITE,
                               FILE_SHARE_READ | FILE_SHARE_DELETE, &rights, CREATE_NEW, 0, NULL);
    if (file->handle == NO_HANDLE) set_errno();
    LocalFree(rights.lpSecurityDescriptor);
    return file->handle != NO_HANDLE ? KEEL_OK : FAIL_FILE(err, "create", path);
}

static bool is_own(HANDLE file) {
    user_record user;
    PSID owner;
    PSECURITY_DESCRIPTOR whole;
    if (GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION, &owner, NULL, NULL, NULL,
                        &whole))
        return false;
    bool same = owner && find_user(&user) && EqualSid(owner, user.about.User.Sid);
    LocalFree(whole);
    return same;
}

bool private_file_open(const char *path, private_file *file) {
    HANDLE opened = open_shared(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
    *file = (private_file){(os_handle)opened, path, 0};
    if (file->handle != NO_HANDLE && is_own(opened)) return true;
    private_file_close(file);
    return false;
}

bool file_set_modified(const char *path, int64_t seconds) {
    uint64_t ticks = (uint64_t)(seconds + SECONDS_FROM_1601) * FILE_TICKS;
    HANDLE file =
        open_shared(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
    if (file == INVALID_HANDLE_VALUE) return false;
    bool is_set = SetFileTime(file, NULL, NULL, &(FILETIME){(DWORD)ticks, (DWORD)(ticks >> 32)});
    CloseHandle(file);
    return is_set;
}
