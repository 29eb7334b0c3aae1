#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/admin_client.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/terminal.h"
#include "cli/top_view.h"
#include "keys/ops.h"
#include "policy/caller.h"
#include "usage/usage.h"

enum { REFRESH_MS = 2000, WIDTH_MOST = 120 };

static const char *const RANGES[] = {"15m", "1h", "6h", "24h", "7d"};

struct top {
    struct admin_client client;
    const char *range;
    struct buf caller; /* the one that is open; empty for everyone */
    struct buf chosen; /* in the ranking: it stays marked as the order changes */
    json_t *report;    /* the last that arrived */
    bool failed;       /* since then, for this reason: */
    struct error error;
};

static json_t *fetch_usage(struct top *top)
{
    struct buf target = {0};
    buf_add(&target, SPAN("v1/"));
    if (top->caller.len) {
        buf_add(&target, strchr(buf_text(&top->caller), ':') ? SPAN("callers/") : SPAN("keys/"));
        url_add_escaped(&target, buf_text(&top->caller));
        buf_add_char(&target, '/');
    }
    buf_add(&target, SPAN("usage?range="));
    url_add_escaped(&target, top->range);
    json_t *answer = admin_client_get(&top->client, buf_text(&target), &top->error);
    buf_fini(&target);
    return answer;
}

static json_t *fetch_report(struct top *top)
{
    json_t *usage = fetch_usage(top);
    if (!usage || top->caller.len)
        return usage;
    json_t *report = admin_client_get(&top->client, "v1/ranking", &top->error);
    json_object_set_new(report, "usage", usage); /* which is released if there is no report */
    return report;
}

static void refresh(struct top *top)
{
    json_t *report = fetch_report(top);
    top->failed = !report;
    if (report) {
        json_decref(top->report);
        top->report = report;
    }
}

static const char *ranked_caller(const struct top *top, int index)
{
    const json_t *entry = json_array_get(json_object_get(top->report, "callers"), (size_t)index);
    return json_string_value(json_object_get(entry, "caller"));
}

static int chosen_index(const struct top *top)
{
    for (int i = 0; ranked_caller(top, i); i++)
        if (span_equal(span_of(ranked_caller(top, i)), buf_span(&top->chosen)))
            return i;
    return 0;
}

/* Does nothing outside the ranking. */
static void copy_ranked(const struct top *top, int index, struct buf *into)
{
    if (index >= 0 && ranked_caller(top, index)) {
        buf_clear(into);
        buf_add(into, span_of(ranked_caller(top, index)));
    }
}

static const char *next_range(const char *range)
{
    for (size_t i = 0; i + 1 < COUNT_OF(RANGES); i++)
        if (strcmp(range, RANGES[i]) == 0)
            return RANGES[i + 1];
    return RANGES[0];
}

/* Returns whether another report is needed. */
static bool handle_press(struct top *top, int press)
{
    switch (press) {
    case PRESS_UP:
    case 'k':
        copy_ranked(top, chosen_index(top) - 1, &top->chosen);
        return false;
    case PRESS_DOWN:
    case 'j':
        copy_ranked(top, chosen_index(top) + 1, &top->chosen);
        return false;
    case '\n':
        copy_ranked(top, chosen_index(top), &top->caller);
        return true;
    case PRESS_ESCAPE:
        buf_clear(&top->caller);
        return true;
    case 'r':
        top->range = next_range(top->range);
        return true;
    default:
        return false;
    }
}

static struct screen blank_screen(void)
{
    struct screen screen = {.width = WIDTH_MOST, .height = INT_MAX};
    screen.colour = isatty(STDOUT_FILENO) && !span_of(getenv("NO_COLOR")).len;
    terminal_size(&screen.width, &screen.height);
    /* Clearing the rest of a full line would take its last character. */
    screen.width = MIN(screen.width - 1, WIDTH_MOST);
    return screen;
}

static void show(const struct top *top)
{
    struct screen screen = blank_screen();
    if (top->failed)
        screen_put(&screen, STYLE_BAD, 0, "Stale: %s", top->error.text);
    else
        screen_put(&screen, STYLE_DIM, 0, "%s   r range   q quit",
                   top->caller.len ? "Esc everyone" : "↑↓ choose   Enter open");
    screen_end_line(&screen);
    top_view_draw(&screen, top->report, top->range, chosen_index(top));
    terminal_show(buf_span(&screen.out));
    buf_fini(&screen.out);
}

static void watch(struct top *top)
{
    terminal_enter();
    uint64_t refreshed_ns = clock_monotonic_ns();
    for (;;) {
        show(top);
        const uint64_t waited_ms = MIN((clock_monotonic_ns() - refreshed_ns) / NS_PER_MS, REFRESH_MS);
        const int press = terminal_wait(REFRESH_MS - (int)waited_ms);
        if (press == 'q' || press == PRESS_QUIT)
            break;
        if (handle_press(top, press) || press == PRESS_NONE) {
            refresh(top);
            refreshed_ns = clock_monotonic_ns();
        }
    }
    terminal_leave();
}

static void print_once(const struct top *top)
{
    struct screen screen = blank_screen();
    screen.height = INT_MAX;
    top_view_draw(&screen, top->report, top->range, -1);
    fputs(buf_text(&screen.out), stdout);
    buf_fini(&screen.out);
}

static int run(struct top *top, bool once, bool json)
{
    refresh(top);
    if (top->failed)
        return cli_fail(EXIT_FAILURE, "%s", top->error.text);
    setlocale(LC_CTYPE, "C.UTF-8");
    if (json) {
        json_dumpf(top->report, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
        putchar('\n');
    } else if (once || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        print_once(top);
    } else {
        watch(top);
    }
    return EXIT_SUCCESS;
}

static int check_range(const char *range)
{
    struct error error;
    uint64_t range_ns;
    if (!duration_parse(span_of(range), &range_ns, &error))
        return cli_fail(EXIT_MISTAKE, "--range: %s", error.text);
    if (range_ns > USAGE_KEPT_S * NS_PER_S)
        return cli_fail(EXIT_MISTAKE, "--range: usage is kept for 7 days; give 7d or less");
    return 0;
}

/* The views show keys by name, so a name must do as well as an id. */
static int choose_key_named(struct top *top, const char *name)
{
    struct buf target = {0};
    buf_printf(&target, "v1/keys?limit=%d&search=", KEY_PAGE_MOST);
    url_add_escaped(&target, name);
    json_t *page = admin_client_get(&top->client, buf_text(&target), &top->error), *key;
    buf_fini(&target);
    if (!page)
        return cli_fail(EXIT_FAILURE, "%s", top->error.text);
    size_t i, found = 0;
    json_array_foreach (json_object_get(page, "keys"), i, key) {
        if (span_equal(span_of(text_at(key, "name")), span_of(name)) && !found++)
            buf_add(&top->caller, span_of(text_at(key, "id")));
    }
    const bool more = json_is_string(json_object_get(page, "next"));
    json_decref(page);
    /* The operand is not quoted: someone may have given a key's secret. */
    if (found > 1 || more)
        return cli_fail(EXIT_FAILURE, "several keys go by that name; give an id from weir key list --search");
    return found ? 0 : cli_fail(EXIT_FAILURE, "no key has that id or name; weir key list shows them");
}

static int choose_caller(struct top *top, const char *operand)
{
    char text[SUBJECT_TEXT_SIZE];
    struct span caller = span_of(operand);
    struct ip address;
    if (ip_parse(caller, &address))
        caller = address_subject(&address, text);
    if (!usage_is_caller(caller))
        return choose_key_named(top, operand);
    buf_add(&top->caller, caller);
    return 0;
}

int top_command(int argc, char **argv)
{
    struct top top = {.range = RANGES[0], .error = {"out of memory"}};
    bool once = false, json = false;
    const struct flag flags[] = {
        {"range", 'r', "DURATION", "how far back to look, up to 7d (15m)", .text = &top.range},
        {"once", 0, NULL, "print once and exit, as it does outside a terminal", .on = &once},
        {"json", 0, NULL, "print once, as JSON", .on = &json},
        ADMIN_FLAGS(&top.client),
        {"cacert", 0, "FILE", "trust this authority for the admin address", .text = &top.client.ca_path},
        {0},
    };
    const struct syntax syntax = {
        .usage = "top [OPTIONS] [CALLER]",
        .about = "Shows who is near a limit, and the endpoints and call sites that spend the budgets.",
        .flags = flags,
        .most = 1,
        .epilogue = "CALLER is a key's id or name, an address, or another caller as the view names it.\n"
                    "WEIR_ADMIN_TOKEN gives the token of a gateway on another machine.",
    };
    const struct operands operands = args_parse(&syntax, argc, argv);
    int status = check_range(top.range);
    if (status == 0)
        status = admin_client_open(&top.client);
    if (status == 0 && operands.count)
        status = choose_caller(&top, operands.at[0]);
    if (status == 0)
        status = run(&top, once, json);
    json_decref(top.report);
    buf_fini(&top.caller);
    buf_fini(&top.chosen);
    admin_client_fini(&top.client);
    return status;
}
