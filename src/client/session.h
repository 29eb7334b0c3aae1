/* Runs any number of requests at once on one thread: each is paced, retried, redirected and cached. */
#pragma once

#include "client/request.h"
#include "client/reuse.h"
#include "client/scheduler.h"

struct job;

/* Where the final attempt's response goes. These run inside session_step, and must not call the session. */
struct sink {
    /* `job->response` is set, and pieces of the body follow. False fails the job. */
    bool (*begin)(struct job *job);
    bool (*write)(struct job *job, struct span piece);
    /* Takes back everything since `begin`, if it can: the connection broke. */
    bool (*rewind)(struct job *job);

    /* These may be NULL. */
    void (*leaving)(struct job *job);  /* an attempt is about to be sent */
    void (*ending)(struct job *job);   /* it is over, and `job->easy` can still be asked about it */
    void (*retrying)(struct job *job); /* the job will wait, and be sent again */
};

/* What follows an attempt. It is decided once the head, and if need be the start of the body, has arrived. */
enum action { ACTION_UNDECIDED, ACTION_DELIVER, ACTION_RETRY, ACTION_REDIRECT, ACTION_NOT_MODIFIED };

/* One request, over all its attempts. Its owner supplies the memory. */
struct job {
    /* For its owner to read once it has finished. */
    struct request request;
    CURLcode code;                /* CURLE_HTTP_RETURNED_ERROR for a status of 400 or more */
    struct error error;           /* why, unless `code` is 0 */
    struct header_block response; /* a status of 0 if there is none */
    struct buf next_page;         /* the absolute target of rel="next", if any */
    struct weir_allowance allowance;
    unsigned attempts;
    bool cached;

    /* The rest belongs to the session. */
    const struct sink *sink;
    struct session *session;
    struct list link; /* in one of the session's lists, unless it follows another job */
    struct paced_request paced;
    struct reuse reuse;
    unsigned redirects;

    /* The current attempt. */
    CURL *easy;
    struct curl_slist *lines;
    enum action action;
    long proxy_status;   /* of the answer to CONNECT; or 0 */
    bool resent;         /* libcurl tried to send it again by itself, and was stopped */
    bool released;       /* the sinks have begun */
    uint64_t head_at_ns; /* 0 until the head has arrived */
    struct buf held;     /* the start of the body, until it is released to the sinks */
    uint64_t discarded;
    uint64_t moved_bytes, still_ns; /* see transfer_still_ns */
    char curl_error[CURL_ERROR_SIZE];
};

/* What `weir fetch` can ask of libcurl, and the library cannot. Each may be NULL. */
struct transport {
    const char *proxy, *proxy_login, *no_proxy;
    const char *cert, *key, *key_password;
    curl_debug_callback debug; /* gets the options' `context` */
};

struct session {
    /* Its owner may set these after session_init. */
    struct transport transport;
    bool small_answers;                              /* so each transfer allocates a smaller buffer */
    size_t most_transfers;                           /* at once */
    bool (*before_sending)(struct session *session); /* in each step; false ends that with nothing sent */

    struct weir_client_options options; /* with defaults filled in, and its own strings */
    struct scheduler scheduler;
    struct reuse_pool reuse;
    CURLM *multi; /* any thread may cut a step short with libcurl.multi_wakeup */
    struct url_memo latest_url;
    struct buf spare_handles;
    long handle_count;
    struct list running, finished;
    struct list ready; /* jobs that may leave, but for `most_transfers` */
    size_t transfers;
    struct list dismissed; /* followers whose leader's response was not for sharing */
    uint64_t looked_ns;    /* at the transfers, for streams and stalls */
};

/* Whatever it returns, call session_fini. */
bool session_init(struct session *session, const struct weir_client_options *options, struct error *error);

/* Every job must have been passed to job_fini. */
void session_fini(struct session *session);

/* The job always comes back from session_take_finished. Only the body of `request` must last until then. */
void session_start(struct session *session, struct job *job, const struct weir_request *request,
                   const struct sink *sink);

/* Starts a finished job again, for its `next_page`: see request_next_page. */
void session_start_next_page(struct job *job);

/* Waits up to a quarter of a second for something to do, and does it. */
void session_step(struct session *session);

/* NULL when there is none. */
struct job *session_take_finished(struct session *session);

/* For a finished job; or, when the session will not step again, for any. */
void job_fini(struct job *job);
