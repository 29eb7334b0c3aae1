/* Budgets on disk: what a restart, a kill, a full disk and damage each leave. */
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "budgets/budgets.h"
#include "budgets/journal/frame.h"
#include "budgets/journal/journal.h"
#include "limiter/snapshot.h"
#include "limiter_fixture.h"

#define HOURLY RULE("hour", WEIR_SLIDING_WINDOW, 10, HOUR)
#define LOGIN RULE("login", WEIR_SLIDING_WINDOW, 1, HOUR, .ban = {1, HOUR, DAY, 0})

static struct folder folder;
static struct journal *journal;
static struct error error;

static void start(void)
{
    now = weir_now();
    assert_non_null(limiter = journal_load(&folder, JOURNAL_TO_SERVE, &error));
    assert_non_null(journal = journal_new(&folder, limiter, &error));
}

static void kill_it(void)
{
    journal_free(journal);
    weir_limiter_free(limiter);
    journal = NULL;
    limiter = NULL;
}

static void save(void)
{
    assert_true(journal_save(journal, &error));
}

static void restart(void)
{
    kill_it();
    start();
}

static int folder_up(void **state)
{
    (void)state;
    char path[] = "/tmp/weir-journal-XXXXXX";
    assert_true(folder_open(&folder, mkdtemp(path), &error));
    start();
    return 0;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int folder_down(void **state)
{
    (void)state;
    kill_it();
    const int result = nftw(folder.path, remove_one, 4, FTW_DEPTH);
    folder_close(&folder);
    return result;
}

#define WITH_FOLDER(test) cmocka_unit_test_setup_teardown(test, folder_up, folder_down)

static off_t size_of(const char *name)
{
    struct stat status;
    return fstatat(folder.fd, name, &status, 0) == 0 ? status.st_size : -1;
}

static void overwrite(const char *name, off_t offset, struct span bytes)
{
    const int fd = openat(folder.fd, name, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(fd, bytes.ptr, bytes.len, offset), bytes.len);
    close(fd);
}

TEST(every_kind_but_requests_in_flight_outlives_the_process)
{
    static const char *const names[] = {"token", "sliding", "fixed", "leaky", "concurrent"};
    for (enum weir_kind kind = 0; kind <= WEIR_CONCURRENT; kind++)
        for (int i = 0; i < 4; i++, pass_time(1000))
            ask(RULE(names[kind], kind, 10, WEIR_MAX_PERIOD, .queue = 9), "a", 1);
    passes_of(LOGIN, "ip:1", 2);
    save();

    for (int round = 0; round < 3; round++, save()) {
        restart();
        for (enum weir_kind kind = 0; kind <= WEIR_CONCURRENT; kind++)
            assert_int_equal(remaining(RULE(names[kind], kind, 10, WEIR_MAX_PERIOD, .queue = 9), "a"),
                             kind == WEIR_CONCURRENT ? 10 : 6);
        assert_true(ask(LOGIN, "ip:1", 1).outcome.banned);
    }
    assert_int_equal(size_of("budgets.3"), -1);
}

TEST(a_reset_is_saved_even_if_its_subject_expires_first)
{
    const uint64_t subject = ask(HOURLY, "a", 4).subject;
    save();
    weir_reset(limiter, subject);
    expire_all();
    save();
    restart();
    assert_int_equal(remaining(HOURLY, "a"), 10);
}

TEST(nothing_is_written_while_nothing_changes)
{
    ask(HOURLY, "a", 10);
    save();
    const off_t size = size_of("budgets.1");
    passes_of(HOURLY, "a", 5);
    save();
    assert_int_equal(size_of("budgets.1"), size);
}

static uint64_t charge_many(uint64_t callers, uint64_t cost)
{
    const struct weir_rule *rule = RULE("many", WEIR_FIXED_WINDOW, 100, WEIR_MAX_PERIOD);
    uint64_t left = 0;
    for (uint64_t i = 0; i < callers; i++) {
        struct weir_charge charge = {
            .rule = rule, .subject = weir_subject(limiter, &i, sizeof i), .cost = cost};
        weir_decide(limiter, &charge, 1, now);
        left += charge.outcome.remaining;
    }
    return left;
}

TEST(a_kill_during_compaction_loses_nothing_that_was_saved)
{
    enum { CALLERS = 130000 };
    charge_many(CALLERS, 1);
    for (save(); journal_is_compacting(journal);)
        save();
    restart();
    charge_many(1000, 1);
    save();
    assert_true(journal_is_compacting(journal));
    restart();
    assert_int_equal(charge_many(CALLERS, 0), 99 * CALLERS - 1000);
}

TEST(a_file_that_has_grown_is_compacted)
{
    char who[WEIR_MAX_LABEL];
    for (int saves = 0; size_of("budgets.2") < 0; saves++, save()) {
        assert_true(saves < 100);
        for (int i = 0; i < 2000; i++) {
            snprintf(who, sizeof who, "%250d", i);
            weir_reset(limiter, charge_of(NULL, who, 0).subject);
            passes_of(LOGIN, who, 2);
        }
    }
    assert_int_equal(size_of("budgets.1"), -1);
    restart();
    assert_true(ask(LOGIN, who, 1).outcome.banned);
}

static void *save_until_stopped(void *stop)
{
    while (!atomic_load((atomic_bool *)stop))
        save();
    return NULL;
}

TEST(a_subject_saved_at_once_is_not_undone_by_a_save_that_began_before)
{
    const struct weir_rule *rule = RULE("large", WEIR_FIXED_WINDOW, 1000000, WEIR_MAX_PERIOD);
    atomic_bool stop = false;
    pthread_t thread;
    pthread_create(&thread, NULL, save_until_stopped, &stop);
    uint64_t wrong = 0;
    for (uint64_t spent = 2; spent <= 200; spent += 2) {
        const uint64_t subject = ask(rule, "a", 1).subject;
        usleep(spent);
        ask(rule, "a", 1);
        journal_save_subjects(journal, &subject, 1);
        struct weir_limiter *saved = journal_load(&folder, JOURNAL_TO_READ, &error);
        struct weir_charge read = {.rule = weir_rule(saved, weir_rule_limit(rule)), .subject = subject};
        weir_decide(saved, &read, 1, now);
        wrong += read.outcome.remaining != 1000000 - spent;
        weir_limiter_free(saved);
    }
    stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(wrong, 0);
}

TEST(a_save_cut_short_at_any_byte_is_no_damage)
{
    ask(HOURLY, "a", 1);
    save();
    const off_t sound = size_of("budgets.1");
    ask(HOURLY, "a", 1);
    save();

    const int fd = openat(folder.fd, "budgets.1", O_WRONLY);
    for (off_t size = size_of("budgets.1") - 1; size >= sound; size--) {
        assert_int_equal(ftruncate(fd, size), 0);
        restart();
        assert_int_equal(remaining(HOURLY, "a"), 9);
    }
    close(fd);
    assert_int_equal(size_of("budgets.1.damaged"), -1);
}

static void damage_costs_one_frame(off_t offset)
{
    ask(HOURLY, "a", 1);
    save();
    const off_t middle = size_of("budgets.1");
    ask(HOURLY, "b", 2);
    save();
    ask(HOURLY, "c", 3);
    save();
    const off_t size = size_of("budgets.1");
    overwrite("budgets.1", middle + offset, SPAN("rot"));

    restart();
    save();
    restart();
    assert_int_equal(remaining(HOURLY, "a"), 9);
    assert_int_equal(remaining(HOURLY, "b"), 10);
    assert_int_equal(remaining(HOURLY, "c"), 7);
    assert_int_equal(size_of("budgets.1.damaged"), size);
}

TEST(a_damaged_header_costs_one_frame_and_the_file_is_kept)
{
    damage_costs_one_frame(41);
}

TEST(a_damaged_snapshot_costs_one_frame_and_the_file_is_kept)
{
    damage_costs_one_frame(FRAME_HEADER_SIZE + 20);
}

TEST(a_file_of_something_else_is_kept)
{
    overwrite("budgets.7", 0, SPAN("hello"));
    restart();
    save();
    assert_int_equal(size_of("budgets.7.damaged"), 5);
}

TEST(when_the_disk_has_room_again_nothing_is_missing)
{
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    save();

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)size_of("budgets.1") + 70, usual.rlim_max});
    journal_save_subjects(journal, &(uint64_t){ask(HOURLY, "a", 1).subject}, 1);
    const bool first = journal_save(journal, &error);
    journal_save_subjects(journal, &(uint64_t){ask(HOURLY, "b", 2).subject}, 1);
    const bool second = journal_save(journal, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(first || second);
    assert_non_null(strstr(error.text, "budgets.1: File too large"));

    save();
    restart();
    assert_int_equal(remaining(HOURLY, "a") + remaining(HOURLY, "b"), 17);
    assert_int_equal(size_of("budgets.1.damaged"), -1);
}

/* How long a spent hour has to run for a process that starts at `then`, saved by one at `saved`. */
static uint64_t wait_after_restart(struct weir_time saved, struct weir_time then)
{
    static struct snapshot_loader loader;
    struct buf bytes = {0};
    kill_it();
    limiter_up(NULL);
    now = saved;
    snapshot_track_changes(limiter);
    ask(HOURLY, "a", 10);
    snapshot_add_changes(&(struct snapshot){.limiter = limiter, .out = &bytes});

    kill_it();
    limiter_up(NULL);
    loader.limiter = limiter;
    loader.now = now = then;
    loader.saved = saved;
    assert_true(snapshot_load(&loader, buf_span(&bytes)));
    buf_fini(&bytes);
    return ask(HOURLY, "a", 1).outcome.wait_ns;
}

TEST(only_the_time_away_counts_across_a_restart)
{
    const struct weir_time stepped = {START, START + DAY};
    const uint64_t later = START + DAY + MINUTE;
    assert_int_equal(wait_after_restart(stepped, (struct weir_time){later, later}), 59 * MINUTE);
    assert_int_equal(wait_after_restart(stepped, (struct weir_time){START - DAY, START - DAY}), HOUR);
}

static void count_ban(void *context, const struct weir_ban *ban)
{
    (void)ban;
    ++*(int *)context;
}

static void obeys_commands(bool running)
{
    kill_it();
    struct budgets *command = budgets_open_embedded(folder.path, false, 0, &error);
    struct budgets *gateway = budgets_open_embedded(folder.path, true, 0, &error);
    limiter = gateway->limiter;
    ask(HOURLY, "key:k_0000000000000001", 4);
    passes_of(LOGIN, "ip:2001:db8::/64", 2);
    passes_of(LOGIN, "ip:192.0.2.1", 2);
    if (!running)
        gateway->ops->close(gateway);

    size_t lifted = 0;
    int bans = 0;
    assert_true(budgets_reset_key(command, 1, &error));
    assert_true(budgets_lift_named(command, SPAN("2001:db8::/64"), &lifted, &error));
    assert_true(command->ops->each_ban(command, count_ban, &bans, &error));
    assert_true(lifted == 1 && bans == 1);
    command->ops->close(command);

    if (!running)
        gateway = budgets_open_embedded(folder.path, true, 0, &error);
    limiter = gateway->limiter;
    assert_int_equal(remaining(HOURLY, "key:k_0000000000000001"), 10);
    assert_false(ask(LOGIN, "ip:2001:db8::/64", 0).outcome.banned);
    assert_true(ask(LOGIN, "ip:192.0.2.1", 0).outcome.banned);
    gateway->ops->close(gateway);
    limiter = NULL;
    assert_int_equal(size_of("budgets.orders"), 0);
}

TEST(a_running_gateway_obeys_commands)
{
    obeys_commands(true);
}

TEST(the_next_gateway_obeys_commands)
{
    obeys_commands(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FOLDER(every_kind_but_requests_in_flight_outlives_the_process),
        WITH_FOLDER(a_reset_is_saved_even_if_its_subject_expires_first),
        WITH_FOLDER(nothing_is_written_while_nothing_changes),
        WITH_FOLDER(a_kill_during_compaction_loses_nothing_that_was_saved),
        WITH_FOLDER(a_file_that_has_grown_is_compacted),
        WITH_FOLDER(a_subject_saved_at_once_is_not_undone_by_a_save_that_began_before),
        WITH_FOLDER(a_save_cut_short_at_any_byte_is_no_damage),
        WITH_FOLDER(a_damaged_header_costs_one_frame_and_the_file_is_kept),
        WITH_FOLDER(a_damaged_snapshot_costs_one_frame_and_the_file_is_kept),
        WITH_FOLDER(a_file_of_something_else_is_kept),
        WITH_FOLDER(when_the_disk_has_room_again_nothing_is_missing),
        WITH_FOLDER(only_the_time_away_counts_across_a_restart),
        WITH_FOLDER(a_running_gateway_obeys_commands),
        WITH_FOLDER(the_next_gateway_obeys_commands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
