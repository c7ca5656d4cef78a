/* Here a draft always has a name, but is marked for deletion until it is kept, so a process that is
 * killed still leaves nothing. */
#include "os/draft.h"

#include <errno.h>
#include <inttypes.h>

#include "os/clock.h"
#include "os/file.h"
#include "os/tree.h"
#include "os/windows/wide.h"

#include <aclapi.h>

static bool mark_for_deletion(const draft_file *draft, bool marked) {
    FILE_DISPOSITION_INFO fate = {marked};
    return SetFileInformationByHandle(as_handle(draft->handle), FileDispositionInfo, &fate,
                                      sizeof fate) ||
           set_errno();
}

keel_status draft_file_open(const char *beside, draft_file *draft, keel_error *err) {
    *draft = (draft_file){.handle = NO_HANDLE};
    strbuf_printf(&draft->name, "%.*s.keel-%016" PRIx64 ".part", (int)(base_name(beside) - beside),
                  beside, fresh_bits());
    if (draft->name.failed) return FAIL_MEMORY(err, beside);
    DWORD access = GENERIC_READ | GENERIC_WRITE | DELETE;
    draft->handle = (os_handle)open_shared(draft->name.data, access | WRITE_DAC, CREATE_NEW, 0);
    /* A network share may let a user write files, but not set their rights. */
    if (draft->handle == NO_HANDLE)
        draft->handle = (os_handle)open_shared(draft->name.data, access, CREATE_NEW, 0);
    if (draft->handle == NO_HANDLE) return FAIL_FILE(err, "create", beside);
    draft->is_named = !mark_for_deletion(draft, true);
    return KEEL_OK;
}

keel_status draft_file_keep(draft_file *draft, const char *path, bool may_replace,
                            keel_error *err) {
    if (!handle_sync(draft->handle) || (!draft->is_named && !mark_for_deletion(draft, false)))
        return FAIL_FILE(err, "write", path);
    draft->is_named = false;
    if (MoveFileExW(wide_path(draft->name.data).text, wide_path(path).text,
                    MOVEFILE_WRITE_THROUGH | (may_replace ? MOVEFILE_REPLACE_EXISTING : 0)))
        return KEEL_OK;
    set_errno();
    if (errno == EEXIST) return draft_fail_as_taken(draft, path, err);
    /* That is how Windows refuses to replace a file that is open. */
    if (errno == EACCES && file_exists(path)) errno = EBUSY;
    draft->is_named = true;
    return FAIL_FILE(err, "write", path);
}

void draft_file_close(draft_file *draft) {
    handle_close(draft->handle);
    if (draft->is_named) file_discard(draft->name.data);
    strbuf_free(&draft->name);
}

keel_status draft_check_place(const char *path, keel_error *err) {
    wide_text wide = wide_path(path);
    errno = *path ? ENAMETOOLONG : ENOENT;
    if (!wide.text[0]) return FAIL_FILE(err, "create", path);
    if (wcsncmp(wide.text, L"\\\\.\\", 4) != 0 && !file_is_folder(path)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "give the path of an ordinary file",
                "cannot write %s: it is a folder, a pipe or a device", path);
}

keel_status draft_follow_links(const char *path, strbuf *target, keel_error *err) {
    char real[PATH_MAX];
    strbuf_puts(target, link_read(path, real, sizeof real) ? real : path);
    return target->failed ? FAIL_MEMORY(err, path) : KEEL_OK;
}

/* Some file systems have no rights, so this need not succeed. */
void draft_file_take_rights(draft_file *draft, const char *path) {
    PACL rights;
    PSECURITY_DESCRIPTOR whole;
    SECURITY_DESCRIPTOR_CONTROL control = 0;
    if (GetNamedSecurityInfoW(wide_path(path).text, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL,
                              NULL, &rights, NULL, &whole) != ERROR_SUCCESS)
        return;
    GetSecurityDescriptorControl(whole, &control, &(DWORD){0});
    SECURITY_INFORMATION parts =
        control & SE_DACL_PROTECTED ? PROTECTED_DACL_SECURITY_INFORMATION : 0;
    if (rights)
        SetSecurityInfo(as_handle(draft->handle), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | parts,
                        NULL, NULL, rights, NULL);
    LocalFree(whole);
}
