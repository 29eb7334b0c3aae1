/* libweir-client: calls an HTTP API without exceeding its rate limit. Link with
 * `pkg-config --libs weir-client`.
 *
 * A client paces requests from the API's own headers, shares each budget with the user's other threads and
 * processes, retries what is safe to retry, and caches. A pacer is the first part alone, for a program with
 * its own HTTP stack. The library never prints and never exits. In every struct, zero means the default. */
#ifndef WEIR_CLIENT_H
#define WEIR_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

enum { WEIR_ERROR_SIZE = 512 };

struct weir_header {
    const char *name;
    const char *value;
};

/* The budget with the least left, as a response reported it. What it did not report is -1. */
struct weir_allowance {
    int64_t limit;
    int64_t remaining;
    int64_t reset_ns;       /* from the response's arrival */
    int64_t retry_after_ns; /* likewise */
};

/* ---- The client ---- */

struct weir_client;

struct weir_client_options {
    const char *rate;      /* such as "10/s": a ceiling besides what the API's headers say */
    const char *cache_dir; /* NULL for no cache */
    const char *call_site; /* sent as X-Call-Site */
    const char *ca_file;   /* certificates to trust in place of the system's */
    uint64_t max_time_ms;  /* for one request with its waits and retries; by default, no wait exceeds a day */
    uint64_t connect_timeout_ms; /* for one attempt; 30 s */
    size_t max_body;             /* of a body gathered in memory; 64 MiB */
    unsigned attempts;           /* 5 */
    bool idempotent;             /* give each POST and PATCH an Idempotency-Key, unless it has one */
    bool follow_redirects;       /* 20 at most; credentials stay with their origin */
    bool compressed;             /* ask for a compressed body, and decompress it */
    bool insecure;               /* do not verify certificates */
    bool unshared;               /* keep budgets in memory, apart from every other client's */

    /* Hears of each retry and long wait, and of a budget that is running out, in one line for a person. */
    void (*on_notice)(void *context, const char *text);
    void *context;
};

/* Copies `options`, which may be NULL. On failure returns NULL, and says why in `error` unless that is NULL.
 * A client does not survive fork(): make one in each process. */
struct weir_client *weir_client_new(const struct weir_client_options *options, char error[WEIR_ERROR_SIZE]);

/* No call on it may be under way. */
void weir_client_free(struct weir_client *client);

struct weir_request {
    const char *url;
    const char *method;                /* GET, or POST with a body */
    const struct weir_header *headers; /* a NULL value removes one of libcurl's own */
    size_t header_count;
    const void *body;
    size_t body_len;

    /* Takes the final attempt's body piece by piece, so that it is not gathered in memory. False stops the
     * request. Like on_notice, it may run on any thread that is inside weir_fetch, and must not call that. */
    bool (*on_body)(void *context, const void *bytes, size_t len);
    void *context;
};

struct weir_response {
    int status; /* 0 when no response came */
    struct weir_header *headers;
    size_t header_count;
    char *body; /* followed by a NUL; NULL with on_body */
    size_t body_len;
    /* The Link with rel="next", made absolute; NULL if none, or if on another origin. To page through a
     * search, send its method and body there again. */
    char *next_url;
    struct weir_allowance allowance;
    unsigned attempts; /* requests sent: 0 for a copy from the cache or of another thread's */
    bool cached;       /* the body came from the cache */
    char error[WEIR_ERROR_SIZE];
};

/* Sends `request` when its budget allows, and blocks until the last attempt ends. Returns 0, 22 for a status
 * of 400 or more (the response is whole all the same), or another of libcurl's codes. Whatever it returns,
 * pass `response` to weir_response_free. Any number of threads may call it at once on one client. */
int weir_fetch(struct weir_client *client, const struct weir_request *request,
               struct weir_response *response);

/* The first header of that name, in any letter case; or NULL. */
const char *weir_response_header(const struct weir_response *response, const char *name);

/* Frees what the response points to. */
void weir_response_free(struct weir_response *response);

/* ---- The pacer alone ---- */

/* What is known of one credential's budgets at one origin. It does no I/O, reads no clock and takes no lock.
 * `now_ns` is any clock that never steps. */
struct weir_pacer;

/* Stands for a request in flight. */
struct weir_ticket {
    uint64_t opaque[16];
};

/* `rate` may be NULL. Fails as weir_client_new does. */
struct weir_pacer *weir_pacer_new(const char *rate, char error[WEIR_ERROR_SIZE]);
void weir_pacer_free(struct weir_pacer *pacer);

/* Returns 0 and fills in `ticket` if the request may leave now. Otherwise returns the nanoseconds after which
 * to ask again. */
uint64_t weir_pacer_acquire(struct weir_pacer *pacer, const char *method, const char *path, uint64_t now_ns,
                            struct weir_ticket *ticket);

/* Ends a ticket, with `status` 0 if no response came. `unix_ns` is for a response without a Date. */
struct weir_allowance weir_pacer_observe(struct weir_pacer *pacer, const struct weir_ticket *ticket,
                                         int status, const struct weir_header *headers, size_t header_count,
                                         uint64_t now_ns, uint64_t unix_ns);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
