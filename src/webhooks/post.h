/* One try to deliver an event: a POST, signed as Standard Webhooks prescribes. */
#pragma once

#include "client/libcurl.h"
#include "webhooks/event.h"

enum { POST_TIMEOUT_MS = 15000 };

/* All zeroes is none. */
struct post {
    struct webhook_event *event;
    CURL *easy;
    struct curl_slist *fields;
};

/* Takes over `event`, and readies `easy` for a multi handle. False without memory. It keeps no pointer into
 * `webhook`. */
bool post_init(struct post *post, const struct webhook *webhook, struct webhook_event *event);
void post_fini(struct post *post);

/* Whether the receiver took the event. The error holds no part of the URL. */
bool post_succeeded(const struct post *post, CURLcode result, struct error *error);
