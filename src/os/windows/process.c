/* A child's standard input is a pipe of whole messages, both ways. Its job object ends it, and all
 * that it started, when the parent goes. */
#include <inttypes.h>
#include <stdio.h>

#include "os/clock.h"
#include "os/process_parts.h"
#include "os/windows/wide.h"

enum { CHANNEL_SIZE = 1 << 20, REAP_MS = 3000, POLL_MS = 2 };

static bool module_path(HMODULE module, char *path, size_t capacity) {
    wide_text wide;
    DWORD size = GetModuleFileNameW(module, wide.text, PATH_MAX);
    return size && size < PATH_MAX && narrow_path(wide.text, path, capacity);
}

const char *own_program(void) {
    static _Thread_local char path[PATH_MAX];
    return module_path(NULL, path, sizeof path) ? path : "keel.exe";
}

bool own_module(char *path, size_t capacity) {
    static const wchar_t anchor;
    HMODULE module;
    return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                  GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                              &anchor, &module) &&
           module_path(module, path, capacity);
}

static void close_once(os_handle *handle) {
    handle_close(*handle);
    *handle = NO_HANDLE;
}

static bool open_pipe(DWORD kind, os_handle *ours, HANDLE *theirs) {
    char name[64];
    snprintf(name, sizeof name, "\\\\.\\pipe\\keel-%lu-%016" PRIx64, GetCurrentProcessId(),
             fresh_bits());
    *ours = (os_handle)CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE,
                                        kind | PIPE_REJECT_REMOTE_CLIENTS, 1, CHANNEL_SIZE,
                                        CHANNEL_SIZE, 0, NULL);
    if (*ours == NO_HANDLE) return false;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    *theirs =
        CreateFileA(name, GENERIC_READ | GENERIC_WRITE, 0, &inherited, OPEN_EXISTING, 0, NULL);
    return *theirs != INVALID_HANDLE_VALUE;
}

static bool open_job(process *child) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
                                                       JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION};
    HANDLE job = CreateJobObjectW(NULL, NULL);
    if (job) child->job = (os_handle)job;
    return job &&
           SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
}

/* It inherits these two handles alone, whatever other threads have open. */
static bool spawn(const char *program, const char *argument, HANDLE ends[2], process *child) {
    _Alignas(void *) char attributes[256];
    STARTUPINFOEXW start = {{sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdInput = ends[0],
                             .hStdOutput = ends[1], .hStdError = ends[1]},
                            (void *)attributes};
    if (!InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0,
                                           &(SIZE_T){sizeof attributes}))
        return false;
    char line[128];
    snprintf(line, sizeof line, "keel %s", argument);
    PROCESS_INFORMATION made;
    DWORD how = EXTENDED_STARTUPINFO_PRESENT | CREATE_SUSPENDED | DETACHED_PROCESS;
    bool started =
        UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, ends,
                                  2 * sizeof(HANDLE), NULL, NULL) &&
        CreateProcessW(wide_path(program).text, widen(line).text, NULL, NULL, TRUE, how, NULL, NULL,
                       &start.StartupInfo, &made);
    DeleteProcThreadAttributeList(start.lpAttributeList);
    if (!started) return false;
    AssignProcessToJobObject(as_handle(child->job), made.hProcess);
    ResumeThread(made.hThread);
    CloseHandle(made.hThread);
    child->id = (os_handle)made.hProcess;
    return true;
}

static void close_all(process *child) {
    close_once(&child->id);
    close_once(&child->channel);
    close_once(&child->output);
    close_once(&child->job);
}

keel_status process_start(const char *program, const char *argument, process *child,
                          keel_error *err) {
    *child = (process){NO_HANDLE, NO_HANDLE, NO_HANDLE, .job = NO_HANDLE};
    HANDLE ends[2] = {INVALID_HANDLE_VALUE, INVALID_HANDLE_VALUE};
    bool started =
        open_pipe(PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE, &child->channel, &ends[0]) &&
        open_pipe(PIPE_TYPE_BYTE, &child->output, &ends[1]) && open_job(child) &&
        spawn(program, argument, ends, child);
    DWORD code = GetLastError();
    handle_close((os_handle)ends[0]);
    handle_close((os_handle)ends[1]);
    if (started) return KEEL_OK;
    close_all(child);
    return FAIL(err, KEEL_ERROR_IO, "check that it is there, and that keel may start processes",
                "cannot start %s: %s", program, message_of(code).text);
}

void process_send(const process *child, const void *message, size_t size) {
    WriteFile(as_handle(child->channel), message, (DWORD)size, &(DWORD){0}, NULL);
}

/* The size of the next message; or for a pipe of bytes, of all that waits. */
static DWORD waiting_in(HANDLE pipe) {
    DWORD all = 0, next = 0;
    if (pipe == INVALID_HANDLE_VALUE || !PeekNamedPipe(pipe, NULL, 0, NULL, &all, &next)) return 0;
    return next ? next : all;
}

static void take_output(process *child) {
    char text[64 * KIB];
    DWORD got;
    if (waiting_in(as_handle(child->output)) &&
        ReadFile(as_handle(child->output), text, sizeof text, &got, NULL))
        process_note_output(child, text, got);
}

void processes_wait(process *const *children, size_t count, double seconds) {
    bool has_news = false;
    for (double end = clock_seconds() + seconds; !has_news && clock_seconds() < end;) {
        for (size_t i = 0; i < count; i++) {
            take_output(children[i]);
            has_news |=
                waiting_in(as_handle(children[i]->channel)) || process_has_ended(children[i]);
        }
        if (!has_news) Sleep(POLL_MS);
    }
}

bool process_receive(process *child, void *message, size_t size) {
    HANDLE channel = as_handle(child->channel);
    DWORD next = waiting_in(channel), got = 0;
    if (!next) return false;
    while (!ReadFile(channel, message, (DWORD)size, &got, NULL) &&
           GetLastError() == ERROR_MORE_DATA)
        continue;
    return next == size && got == size;
}

bool process_has_ended(const process *child) {
    return WaitForSingleObject(as_handle(child->id), 0) != WAIT_TIMEOUT;
}

process_ending process_stop(process *child) {
    process_ending ending = {.how = "ended"};
    DWORD status;
    if (process_has_ended(child) && GetExitCodeProcess(as_handle(child->id), &status)) {
        if (status == EXCEPTION_ACCESS_VIOLATION)
            snprintf(ending.how, sizeof ending.how, "crashed (access violation)");
        else
            snprintf(ending.how, sizeof ending.how,
                     status >> 31 ? "crashed (exception 0x%lX)" : "exited with status %lu", status);
    }
    TerminateJobObject(as_handle(child->job), 1);
    TerminateProcess(as_handle(child->id), 1);
    WaitForSingleObject(as_handle(child->id), REAP_MS);
    take_output(child);
    process_last_line(child, ending.last_line);
    close_all(child);
    return ending;
}

/* With no dialog, which nobody would answer. */
static LONG WINAPI end_at_once(EXCEPTION_POINTERS *fault) {
    TerminateProcess(GetCurrentProcess(), fault->ExceptionRecord->ExceptionCode);
    return EXCEPTION_EXECUTE_HANDLER;
}

bool parent_attach(void *message, size_t size) {
    HANDLE channel = GetStdHandle(STD_INPUT_HANDLE);
    DWORD got = 0;
    if (!SetNamedPipeHandleState(channel, &(DWORD){PIPE_READMODE_MESSAGE}, NULL, NULL))
        return false;
    while (PeekNamedPipe(channel, NULL, 0, NULL, NULL, &got) && !got) Sleep(1);
    if (got != size || !ReadFile(channel, message, (DWORD)size, &got, NULL)) return false;
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    SetUnhandledExceptionFilter(end_at_once);
    SetDefaultDllDirectories(LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    return true;
}

void parent_send(const void *message, size_t size) {
    WriteFile(GetStdHandle(STD_INPUT_HANDLE), message, (DWORD)size, &(DWORD){0}, NULL);
}
