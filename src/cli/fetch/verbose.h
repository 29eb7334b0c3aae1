/* -v: what libcurl does and says, as curl shows it, but without credentials. */
#pragma once

#include "base/buf.h"
#include "client/libcurl.h"

/* A CURLOPT_DEBUGFUNCTION, whose context is the progress. */
int verbose_print(CURL *easy, curl_infotype type, char *text, size_t len, void *progress);

/* By the name of a header or parameter. It errs on the side of hiding, unlike client/identity.h, which must
 * not take a cursor for a caller. */
bool verbose_is_secret(struct span name);

/* Appends text that may quote URLs, without their logins and the secrets in their queries. */
void verbose_put_hiding(struct buf *out, struct span text);
