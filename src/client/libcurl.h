/* libcurl's functions. Loading it and the libraries behind it takes longer than all the rest of a short
 * command, so the program leaves that until it is needed. libweir-client links it as usual. */
#pragma once

#include <curl/curl.h>

#include "base/error.h"

/* clang-format off */
#define LIBCURL_FUNCTIONS(X) \
    X(global_init) X(global_init_mem) X(free) X(slist_append) X(slist_free_all) \
    X(easy_init) X(easy_cleanup) X(easy_setopt) X(easy_getinfo) X(easy_perform) X(easy_escape) X(easy_strerror) \
    X(multi_init) X(multi_cleanup) X(multi_setopt) X(multi_add_handle) X(multi_remove_handle) X(multi_poll) \
    X(multi_perform) X(multi_info_read) X(multi_wakeup) X(multi_strerror) \
    X(url) X(url_dup) X(url_cleanup) X(url_get) X(url_set) X(url_strerror)
/* clang-format on */

extern struct libcurl {
#define X(name) __typeof__(curl_##name) *(name);
    LIBCURL_FUNCTIONS(X)
#undef X
} libcurl;

/* For a program that makes many transfers on its main thread: call it there, before anything loads libcurl.
 */
void libcurl_keep_spare_blocks(void);

/* Fills in the above and starts the library, once. Any thread may call it. */
bool libcurl_load(struct error *error);
