#include "os/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>

#include "os/marker.h"
#include "os/windows/wide.h"

#include <shellapi.h>

/* As a shell reports the signals of these names. */
enum { INTERRUPTED = 130, BROKEN_PIPE = 141, TERMINATED = 143 };

static atomic_int recorded, holds;
static const char *fault_text;
static UINT first_code_page;

static HANDLE handle_of(FILE *stream) {
    return (HANDLE)_get_osfhandle(_fileno(stream));
}

bool is_terminal(FILE *stream) {
    return GetConsoleMode(handle_of(stream), &(DWORD){0});
}

bool stdin_is_redirected(void) {
    DWORD kind = GetFileType(GetStdHandle(STD_INPUT_HANDLE));
    return kind == FILE_TYPE_DISK || kind == FILE_TYPE_PIPE;
}

int terminal_columns(FILE *stream) {
    CONSOLE_SCREEN_BUFFER_INFO screen;
    return GetConsoleScreenBufferInfo(handle_of(stream), &screen)
               ? screen.srWindow.Right - screen.srWindow.Left + 1
               : 80;
}

bool console_read_line(strbuf *line) {
    /* The console lets a line be only as long as the buffer. */
    static wchar_t typed[32768];
    DWORD got = 0;
    SetLastError(0);
    ReadConsoleW(GetStdHandle(STD_INPUT_HANDLE), typed, COUNT_OF(typed), &got, NULL);
    /* Ctrl-C ends the read a moment before its handler runs. */
    for (int waits = 0; !got && !recorded && waits < 20; waits++) Sleep(10);
    if (!got || typed[0] == L'\x1a' || typed[0] == L'\x04') return false;
    while (got && (typed[got - 1] == L'\n' || typed[got - 1] == L'\r')) got--;
    append_narrow(line, typed, got);
    strbuf_putc(line, '\n');
    return true;
}

bool console_has_typed_text(void) {
    INPUT_RECORD events[64];
    DWORD count = 0;
    PeekConsoleInputW(GetStdHandle(STD_INPUT_HANDLE), events, COUNT_OF(events), &count);
    for (DWORD i = 0; i < count; i++)
        if (events[i].EventType == KEY_EVENT && events[i].Event.KeyEvent.bKeyDown &&
            events[i].Event.KeyEvent.uChar.UnicodeChar)
            return true;
    return false;
}

/* The C library gives EINVAL for a pipe that is being closed. */
bool is_broken_pipe(int code) {
    return code == EPIPE || (code == EINVAL && GetFileType(handle_of(stdout)) == FILE_TYPE_PIPE);
}

char **arguments_as_utf8(char **given) {
    int count;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    static strbuf words;
    for (int i = 0; wide && i < count; i++) append_narrow(&words, wide[i], wcslen(wide[i]) + 1);
    given = wide && !words.failed ? calloc((size_t)count + 1, sizeof *given) : NULL;
    for (int i = 0; given && i < count; i++)
        given[i] = i ? strchr(given[i - 1], 0) + 1 : words.data;
    LocalFree(wide);
    return given;
}

/* The console outlives keel. */
static void restore_console(void) {
    if (first_code_page) SetConsoleOutputCP(first_code_page);
}

/* Windows moves a program whose window is not in front to the efficiency cores, unless it opts out.
 */
static void ask_for_full_speed(void) {
    enum { POWER_THROTTLING = 4, EXECUTION_SPEED = 1 };
    ULONG state[] = {1, EXECUTION_SPEED, 0}; /* its version, what it controls, and what is on */
    SetProcessInformation(GetCurrentProcess(), (int)POWER_THROTTLING, state, sizeof state);
}

void streams_prepare(void) {
    FILE *streams[] = {stdin, stdout, stderr};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        DWORD mode;
        _setmode(_fileno(streams[i]), _O_BINARY);
        if (i && GetConsoleMode(handle_of(streams[i]), &mode))
            SetConsoleMode(handle_of(streams[i]), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    first_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_console);
    SetDefaultDllDirectories(LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    ask_for_full_speed();
}

static _Noreturn void end_with(int status) {
    markers_withdraw();
    restore_console();
    TerminateProcess(GetCurrentProcess(), (UINT)status);
    _exit(status);
}

static BOOL WINAPI on_interrupt(DWORD event) {
    int status = event == CTRL_C_EVENT ? INTERRUPTED : TERMINATED;
    if (!holds) end_with(status);
    if (recorded != TERMINATED) recorded = status;
    /* A console that is closing ends the process once this returns. */
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) Sleep(INFINITE);
    return TRUE;
}

static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) {
    if (fault->ExceptionRecord->ExceptionCode != EXCEPTION_IN_PAGE_ERROR)
        return EXCEPTION_CONTINUE_SEARCH;
    fputs(fault_text, stderr);
    end_with(1);
}

void signals_prepare(const char *fault_message) {
    fault_text = fault_message;
    SetUnhandledExceptionFilter(on_fault);
    SetConsoleCtrlHandler(on_interrupt, TRUE);
}

void interrupts_hold(void) {
    holds++;
}

void interrupts_release(void) {
    holds--;
}

bool interrupt_pending(void) {
    return recorded != 0;
}

bool interrupt_dismiss(void) {
    int expected = INTERRUPTED;
    return atomic_compare_exchange_strong(&recorded, &expected, 0) || expected == 0;
}

void interrupts_forget(void) {
    recorded = 0;
}

void end_as_interrupted(void) {
    end_with(recorded ? recorded : INTERRUPTED);
}

void end_as_broken_pipe(void) {
    end_with(BROKEN_PIPE);
}
