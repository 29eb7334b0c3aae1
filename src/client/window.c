#include "client/window.h"

#include "base/clock.h"
#include "base/macros.h"

/* A second is too small a part of a longer one to be worth holding a request for. */
#define LONGEST_WINDOW_NS (15 * NS_PER_S)
#define TEST_MARGIN_NS (3 * NS_PER_MS)

enum { MOST_TESTS = 2 };

uint64_t window_test_at(const struct window *window)
{
    const bool wanted = window->server_reset_ns && window->waited && window->repeated && !window->proven &&
                        window->tests < MOST_TESTS && window->length_ns &&
                        window->length_ns <= LONGEST_WINDOW_NS;
    return wanted ? window->opened_ns + window->length_ns + TEST_MARGIN_NS : 0;
}

void window_update(struct window *window, struct report *report, int64_t cost, uint64_t now_ns)
{
    const bool opens = report->remaining + cost == report->limit;
    const uint64_t test_at_ns = window_test_at(window);
    if (test_at_ns && report->sent_ns >= test_at_ns && report->server_date_ns < window->server_reset_ns) {
        window->proven = opens && report->server_reset_ns > window->server_reset_ns;
        window->tests++;
    }
    if (report->server_reset_ns > window->server_reset_ns) {
        const uint64_t stated_ns =
            report->server_reset_ns - MIN(report->server_reset_ns, report->server_date_ns);
        window->server_reset_ns = opens ? report->server_reset_ns : 0;
        window->opened_ns = now_ns;
        const uint64_t length_ns = stated_ns % NS_PER_S ? 0 : stated_ns - MIN(stated_ns, NS_PER_S);
        if (!window->proven) {
            window->repeated = length_ns == window->length_ns;
            window->length_ns = length_ns;
        }
    }
    if (window->proven && window->server_reset_ns && report->server_reset_ns == window->server_reset_ns)
        report->reset_at_ns = MAX(now_ns, MIN(report->reset_at_ns, window->opened_ns + window->length_ns));
}
