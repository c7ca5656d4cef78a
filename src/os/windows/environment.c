#include "os/environment.h"

#include <stdio.h>

#include "os/socket.h"
#include "os/tree.h"
#include "os/windows/wide.h"

#include <winhttp.h>

/* Callers keep what getenv gives, so each text is made once and never freed. */
typedef struct kept_text {
    struct kept_text *next;
    char text[];
} kept_text;

static char *keep(const wchar_t *wide) {
    static SRWLOCK lock;
    static kept_text *all;
    size_t size = (size_t)WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    kept_text *made = malloc(sizeof *made + size), *found;
    if (!made) return NULL;
    narrow(wide, made->text, size);
    AcquireSRWLockExclusive(&lock);
    for (found = all; found && strcmp(found->text, made->text) != 0;) found = found->next;
    if (!found) made->next = all, all = made;
    ReleaseSRWLockExclusive(&lock);
    if (found) free(made);
    return (found ? found : made)->text;
}

char *getenv_utf8(const char *name) {
    enum { LONGEST = 32768 };
    wchar_t value[LONGEST];
    value[0] = 0;
    SetLastError(0);
    if (!GetEnvironmentVariableW(widen(name).text, value, LONGEST) && GetLastError()) return NULL;
    return keep(value);
}

char *const *environment(void) {
    static _Thread_local char *entries[2048];
    size_t count = 0;
    wchar_t *block = GetEnvironmentStringsW();
    for (const wchar_t *at = block; at && *at && count + 1 < COUNT_OF(entries);
         at += wcslen(at) + 1)
        count += (entries[count] = keep(at)) != NULL;
    entries[count] = NULL;
    FreeEnvironmentStringsW(block);
    return entries;
}

/* The C library has a copy of its own. */
bool environment_set(const char *name, const char *value) {
    _putenv_s(name, value ? value : "");
    return SetEnvironmentVariableW(widen(name).text, value ? widen(value).text : NULL);
}

own_identity environment_identity(void) {
    own_identity own;
    const char *host = getenv("COMPUTERNAME"), *user = getenv("USERNAME");
    snprintf(own.host, sizeof own.host, "%s", host ? host : "");
    snprintf(own.user, sizeof own.user, "%s", user ? user : "");
    return own;
}

/* Moves `list` past its first item, which it ends with a NUL. */
static char *next_item(char **list) {
    char *item = *list;
    *list += strcspn(item, "; ");
    if (**list) *(*list)++ = '\0';
    return item;
}

static bool is_bypassed(const wchar_t *patterns, const char *host) {
    char text[PATH_MAX], *rest = text;
    if (!patterns || !narrow(patterns, text, sizeof text)) return false;
    while (*rest) {
        const char *pattern = next_item(&rest);
        if (strcmp(pattern, "<local>") == 0 ? !strchr(host, '.') : name_matches(pattern, host))
            return true;
    }
    return false;
}

/* From "HOST:PORT", or "http=HOST:PORT;https=HOST:PORT". */
static bool choose_proxy(const wchar_t *list, const char *url, char *proxy, size_t capacity) {
    char text[PATH_MAX], *rest = text;
    if (!list || !narrow(list, text, sizeof text)) return false;
    size_t scheme = strcspn(url, ":");
    while (*rest) {
        const char *item = next_item(&rest), *equals = strchr(item, '=');
        if (!equals ? *item : equals == item + scheme && strncasecmp(item, url, scheme) == 0)
            return (size_t)snprintf(proxy, capacity, "%s", equals ? equals + 1 : item) < capacity;
    }
    return false;
}

/* False if the script gave no answer. An answer of DIRECT leaves `proxy` empty. */
static bool ask_script(const wchar_t *script, const char *url, char *proxy, size_t capacity) {
    HINTERNET session = WinHttpOpen(NULL, WINHTTP_ACCESS_TYPE_NO_PROXY, NULL, NULL, 0);
    WINHTTP_AUTOPROXY_OPTIONS options = {WINHTTP_AUTOPROXY_CONFIG_URL, .lpszAutoConfigUrl = script};
    WINHTTP_PROXY_INFO answer = {0};
    bool found = session && WinHttpGetProxyForUrl(session, widen(url).text, &options, &answer);
    if (found && !choose_proxy(answer.lpszProxy, url, proxy, capacity)) proxy[0] = '\0';
    GlobalFree(answer.lpszProxy);
    GlobalFree(answer.lpszProxyBypass);
    if (session) WinHttpCloseHandle(session);
    return found;
}

bool environment_proxy(const char *url, const char *host, char *proxy, size_t capacity) {
    WINHTTP_CURRENT_USER_IE_PROXY_CONFIG config;
    if (getenv("https_proxy") || getenv("http_proxy") || getenv("all_proxy") ||
        address_is_loopback(host) || strcmp(host, "localhost") == 0 ||
        !WinHttpGetIEProxyConfigForCurrentUser(&config))
        return false;
    bool found =
        (config.lpszAutoConfigUrl && ask_script(config.lpszAutoConfigUrl, url, proxy, capacity)) ||
        (!is_bypassed(config.lpszProxyBypass, host) &&
         choose_proxy(config.lpszProxy, url, proxy, capacity));
    GlobalFree(config.lpszAutoConfigUrl);
    GlobalFree(config.lpszProxy);
    GlobalFree(config.lpszProxyBypass);
    return found && proxy[0];
}
