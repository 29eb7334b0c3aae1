/* Prints an access log in nginx's combined format, at 500 requests a second: bench_access_log LINES CALLERS
 *
 * A fifth of the requests come from ten of the callers, so some are refused. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/buf.h"

enum { LINES_PER_S = 500, START_S = 1800000000 };

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 33;
}

static void add_line(struct buf *out, const char *time, uint64_t callers)
{
    static const char *const REQUESTS[] = {"GET /v1/products/", "GET /v1/orders?page=", "POST /v1/carts/",
                                           "GET /v1/reports/"};
    const uint64_t caller = next_random() % (next_random() % 5 ? callers : 10);
    buf_add(out, SPAN("10"));
    for (int shift = 16; shift >= 0; shift -= 8) {
        buf_add_char(out, '.');
        buf_add_u64(out, caller >> shift & 0xff);
    }
    buf_add(out, span_of(time));
    buf_add(out, span_of(REQUESTS[next_random() % COUNT_OF(REQUESTS)]));
    buf_add_u64(out, next_random() % 1000);
    buf_add(out, next_random() % 50 ? SPAN(" HTTP/1.1\" 200 ") : SPAN(" HTTP/1.1\" 404 "));
    buf_add_u64(out, next_random() % 9000);
    buf_add(out,
            SPAN(" \"https://shop.example.com/\" \"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 "
                 "Firefox/128.0\"\n"));
}

int main(int argc, char **argv)
{
    uint64_t lines, callers;
    if (argc != 3 || !span_to_u64(span_of(argv[1]), &lines) || !span_to_u64(span_of(argv[2]), &callers) ||
        !callers) {
        fputs("usage: bench_access_log LINES CALLERS\n", stderr);
        return 2;
    }
    struct buf out = {0};
    for (time_t now = START_S; lines > 0 && !ferror(stdout); now++) {
        char time[64];
        strftime(time, sizeof time, " - - [%d/%b/%Y:%H:%M:%S +0000] \"", gmtime(&now));
        for (size_t at = 0; at < LINES_PER_S && lines > 0; at++, lines--)
            add_line(&out, time, callers);
        fwrite(out.ptr, 1, out.len, stdout);
        buf_clear(&out);
    }
    buf_fini(&out);
    return fflush(stdout) != 0;
}
