#include <jansson.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "folder.h"

static char path[PATH_MAX];
static struct buf text;

static struct log *start_log(const char *folder)
{
    snprintf(path, sizeof path, "%s/log", folder);
    struct log *log = log_new(path, &(struct error){0});
    assert_non_null(log);
    return log;
}

static const char *end_log(struct log *log)
{
    log_notices_to(NULL);
    log_free(log);
    buf_clear(&text);
    assert_true(file_read(path, 1 << 20, &text, &(struct error){0}));
    return buf_text(&text);
}

static void a_full_disk_loses_whole_lines(void **state)
{
    struct log *log = start_log(*state), *notices = log_new("/dev/null", &(struct error){0});
    struct rlimit usual;
    log_notices_to(notices);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof "one\nt", usual.rlim_max});
    log_write(log, SPAN("one\ntwo\nthree\n"));
    for (int waits = 0; waits < 30000 && !log_dropped(log); waits++)
        usleep(1000);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(log_dropped(log), 1);

    assert_true(log_reopen(log, path, &(struct error){0}));
    log_write(log, SPAN("four\n"));
    log_free(log);
    assert_string_equal(end_log(notices), "one\ntwo\nfour\n");
}

static void a_flood_of_one_notice_silences_no_other(void **state)
{
    struct log *log = start_log(*state);
    log_notices_to(log);
    for (int i = 0; i < 100000; i++)
        log_warn("again");
    log_error("the disk is full");
    assert_non_null(strstr(end_log(log), "the disk is full"));
    assert_true(text.len < 200000);
}

static void any_bytes_make_a_line_of_json(void **state)
{
    struct log *log = start_log(*state);
    char worst[2000] = "";
    memset(worst, '\xff', sizeof worst - 1);
    log_notices_to(log);
    log_info("\"caf\xc3\xa9\\\n%s", worst);
    json_t *line = json_loads(end_log(log), 0, NULL);
    assert_span_equal(span_take(span_of(json_string_value(json_object_get(line, "message"))), 13),
                      "\"caf\xc3\xa9\\%0A%FF");
    json_decref(line);
}

__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

static size_t heap_bytes(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void the_memory_of_a_burst_is_given_back(void **state)
{
    static char burst[1 << 19];
    memset(burst, '\n', sizeof burst);
    struct log *log = start_log(*state);
    const size_t most = heap_bytes() + sizeof burst / 4;
    log_write(log, (struct span){burst, sizeof burst});
    for (int waits = 0; waits < 30000 && heap_bytes() > most; waits++)
        usleep(1000);
    assert_true(heap_bytes() <= most);
    assert_int_equal(strlen(end_log(log)), sizeof burst);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_full_disk_loses_whole_lines),
        FOLDER_TEST(a_flood_of_one_notice_silences_no_other),
        FOLDER_TEST(any_bytes_make_a_line_of_json),
        FOLDER_TEST(the_memory_of_a_burst_is_given_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
