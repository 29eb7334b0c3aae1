/* What a request may do to a server. Its method tells, unless it asks to be taken for another one, as with
 * `X-HTTP-Method-Override: POST` or `?_method=POST`. Servers differ on whether they obey that, so both
 * methods count. */
#pragma once

#include "http/message.h"

/* RFC 9110 9.2.1: it only reads. */
bool http_request_safe(const struct http_head *request);

/* RFC 9110 9.2.2: sending it twice does no more than sending it once. */
bool http_request_idempotent(const struct http_head *request);
