/* The forms are those that huggingface_hub's parse_hf_uri takes for a model. */
#include "hub/address.h"

#include <curl/curl.h>
#include <strings.h>

#include "base/strings.h"

bool is_safe_path(const char *path) {
    if (!path || strlen(path) > HUB_PATH_LIMIT) return false;
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        if (*at < 0x20 || *at == 0x7f || *at == '\\') return false;
    for (const char *part = path;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false;
        part += size;
        if (!*part) return true;
    }
}

static bool take(const char **at, const char *prefix) {
    if (strncasecmp(*at, prefix, strlen(prefix)) != 0) return false;
    *at += strlen(prefix);
    return true;
}

static bool take_mirror(const char **at, const char *mirror) {
    size_t size = mirror ? strlen(mirror) : 0;
    while (size && mirror[size - 1] == '/') size--;
    if (!size || strncasecmp(*at, mirror, size) != 0 || (*at)[size] != '/') return false;
    *at += size + 1;
    return true;
}

/* Commands for Ollama have the host with no scheme. */
static bool take_host(const char **text) {
    const char *at = *text;
    if (!take(&at, "https://")) take(&at, "http://");
    take(&at, "www.");
    if (!take(&at, "huggingface.co/") && !take(&at, "hf.co/")) return false;
    *text = at;
    return true;
}

/* The Hub's rules for a name. "--" would be mistaken for the '/' in a cache folder's name. */
static bool take_name(const char **text, char name[HUB_NAME_LIMIT + 1]) {
    size_t size =
        strspn(*text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-");
    if (size == 0 || size > HUB_NAME_LIMIT) return false;
    memcpy(name, *text, size);
    *text += size;
    return !strchr(".-", name[0]) && !strchr(".-", name[size - 1]) && !strstr(name, "--") &&
           !strstr(name, "..");
}

/* Percent-decodes `size` bytes into a safe path of at most `limit`. */
static bool take_path(const char **at, size_t size, char *path, size_t limit) {
    int decoded_size = 0;
    char *decoded =
        size && size <= 3 * limit ? curl_easy_unescape(NULL, *at, (int)size, &decoded_size) : NULL;
    bool is_valid = decoded && strlen(decoded) == (size_t)decoded_size &&
                    (size_t)decoded_size <= limit && is_safe_path(decoded);
    if (is_valid) memcpy(path, decoded, (size_t)decoded_size + 1);
    curl_free(decoded);
    *at += size;
    return is_valid;
}

/* Only these two kinds of revision have a '/' that is not encoded. */
static bool take_revision(const char **at, hub_address *address) {
    const char *last = *at;
    if (!take(&last, "refs/pr/")) take(&last, "refs/convert/");
    size_t size = (size_t)(last - *at) + strcspn(last, "/?#");
    return take_path(at, size, address->revision, HUB_NAME_LIMIT);
}

/* "/PATH", if it is there. */
static bool take_location(const char **at, bool is_folder, hub_address *address) {
    take(at, "/");
    size_t size = strcspn(*at, "?#");
    if (!size) return true;
    bool has_slash = (*at)[size - 1] == '/';
    if (!take_path(at, size - has_slash, address->path, HUB_PATH_LIMIT)) return false;
    *at += has_slash;
    if (is_folder || has_slash) address->path[strlen(address->path)] = '/';
    return true;
}

/* What follows OWNER/REPO in a browser. A click on a GGUF file names it in the query. */
static bool read_page(const char *at, hub_address *address) {
    bool is_folder = take(&at, "/tree/");
    if (is_folder || take(&at, "/blob/") || take(&at, "/resolve/") || take(&at, "/raw/")) {
        if (!take_revision(&at, address) || !take_location(&at, is_folder, address)) return false;
    } else {
        take(&at, "/");
    }
    const char *shown = *at == '?' ? strstr(at, "show_file_info=") : NULL;
    if (!shown) return strchr("?#", *at);
    shown += strlen("show_file_info=");
    return take_path(&shown, strcspn(shown, "&#"), address->path, HUB_PATH_LIMIT);
}

/* What follows OWNER/REPO in hf://OWNER/REPO[@REVISION][/PATH]. */
static bool read_uri(const char *at, hub_address *address) {
    if (take(&at, "@") && !take_revision(&at, address)) return false;
    return !*at || (*at == '/' && take_location(&at, false, address));
}

keel_status address_parse(const char *text, const char *mirror, hub_address *address,
                          keel_error *err) {
    *address = (hub_address){.revision = MAIN_BRANCH};
    const char *at = text;
    bool is_uri = take(&at, "hf://");
    bool is_page = !is_uri && (take_mirror(&at, mirror) || take_host(&at));
    bool is_elsewhere = !is_uri && !is_page && (take(&at, "https://") || take(&at, "http://"));
    if (take_name(&at, address->owner) && take(&at, "/") && take_name(&at, address->name)) {
        if (at[0] == ':' && at[1] && strcasecmp(at + 1, "latest") != 0) address->quant = at + 1;
        if (!at[0] || (at[0] == ':' && at[1]) || (is_page && read_page(at, address)) ||
            (is_uri && read_uri(at, address)))
            return KEEL_OK;
    }
    /* A query can hold a signature. */
    return FAIL(err, KEEL_ERROR_ARGUMENT,
                is_elsewhere ? "for a mirror, set HF_ENDPOINT to its address; from any other site, "
                               "download the file and give it to -m"
                             : "write OWNER/REPO or OWNER/REPO:QUANT, or paste a file's address",
                "\"%.*s\" is not the name of a Hugging Face repository, nor an address in one",
                (int)MIN(strcspn(text, "?"), 200), text);
}
