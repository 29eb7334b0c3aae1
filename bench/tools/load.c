/* bench_load PORT REQUEST_FILE CONNECTIONS KEYS: an HTTP/1.1 load generator.
 *
 * It opens its connections and sends a request on each, one after another. Then every line "MILLISECONDS
 * RATE" on standard input runs a round on those same connections, and prints the outcome as a line of JSON.
 * At rate 0 a connection sends again as soon as it is answered. At a fixed rate, latency counts from the time
 * a request was due, so a stall also shows in the requests that it held back.
 *
 * In the request, each KEY_MARK becomes one number below KEYS and SERIAL_MARK one that never repeats.
 * ADDRESS_MARK becomes an IPv4 address whose numbers are each from 100 to 199. A
 * request with "Connection: close" gets a new connection each time. Any other connection that the server ends
 * is counted as closed and made again, and a request that it leaves unanswered has failed.
 *
 * The file may instead hold KEYS requests of one length and with no marks, with a NUL between each two.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "tool.h"

#define KEY_MARK "########"
#define ADDRESS_MARK "1??.1??.1??.1??"
#define SERIAL_MARK "@@@@@@@@@@@@"

enum { MOST_CONNECTIONS = 25000, MOST_KEYS = 100000000, MOST_ROUND_MS = 600000, MOST_RATE = 1000000 };
enum { PATIENCE_MS = 20000, MOST_KEY_MARKS = 64, LATENCY_SLOTS = 1000000 };

/* A prime above MOST_KEYS: stepping by it visits every key, in an order that no cache can foresee. */
#define KEY_STRIDE 2654435761U

struct caller {
    struct stream stream; /* first, so that an event's stream is its caller */
    uint64_t serial, due_ns;
    bool answered, is_idle;
};

struct round {
    uint64_t start_ns, end_ns, rate;
    uint64_t sent, passed, refused, failed, unanswered, closed, longest_us;
};

static struct {
    char *bytes, *serial, *address, *keys[MOST_KEY_MARKS];
    size_t len, key_count;
    size_t stride; /* from one of the file's requests to the next; 0 if it has one */
    bool closes;
} request;

static struct sockaddr_in address;
static struct caller callers[MOST_CONNECTIONS];
static struct caller *idle[MOST_CONNECTIONS]; /* a stack */
static size_t idle_count, connections, keys;
static uint64_t next_serial;
static int poller, timer;
static uint32_t latencies[LATENCY_SLOTS]; /* how many answers took each number of microseconds */

static void load_request(const char *path)
{
    struct stat file;
    const int fd = must(open(path, O_RDONLY), path);
    must(fstat(fd, &file), path);
    request.len = file.st_size;
    request.bytes = mmap(NULL, request.len, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    if (request.bytes == MAP_FAILED)
        err(1, "%s", path);
    request.len = strnlen(request.bytes, request.len);
    request.stride = request.len < (size_t)file.st_size ? request.len + 1 : 0;
    if (request.stride && keys * request.stride != (size_t)file.st_size + 1)
        errx(2, "%s does not have %zu requests of one length", path, keys);
    for (char *at = request.bytes; request.key_count < MOST_KEY_MARKS; at += strlen(KEY_MARK)) {
        at = memmem(at, request.bytes + request.len - at, KEY_MARK, strlen(KEY_MARK));
        if (!at)
            break;
        request.keys[request.key_count++] = at;
    }
    request.serial = memmem(request.bytes, request.len, SERIAL_MARK, strlen(SERIAL_MARK));
    request.address = memmem(request.bytes, request.len, ADDRESS_MARK, strlen(ADDRESS_MARK));
    request.closes = memmem(request.bytes, request.len, "Connection: close", strlen("Connection: close"));
    close(fd);
}

static void write_digits(char *at, size_t width, uint64_t number)
{
    for (; at && width > 0; number /= 10)
        at[--width] = '0' + number % 10;
}

/* All callers share the one request, so it is filled in before every write. */
static void continue_request(struct caller *caller)
{
    const uint64_t key = caller->serial % keys * KEY_STRIDE % keys;
    for (size_t i = 0; i < request.key_count; i++)
        write_digits(request.keys[i], strlen(KEY_MARK), key);
    for (uint64_t at = 1, number = caller->serial * KEY_STRIDE; request.address && at < 16;
         at += 4, number /= 100)
        write_digits(request.address + at, 2, number);
    write_digits(request.serial, strlen(SERIAL_MARK), caller->serial);
    /* A failure shows in the next read too. */
    stream_send(&caller->stream, request.bytes + key * request.stride, request.len);
}

static void start_request(struct caller *caller, uint64_t due_ns)
{
    if (caller->stream.fd < 0) {
        caller->stream.fd = tcp_socket();
        must(connect(caller->stream.fd, (const struct sockaddr *)&address, sizeof address), "connect");
        stream_watch(&caller->stream, EPOLL_CTL_ADD);
    }
    caller->serial = next_serial++;
    caller->due_ns = due_ns;
    caller->answered = caller->is_idle = false;
    continue_request(caller);
}

static void count_answer(struct round *round, struct caller *caller)
{
    const int status = caller->stream.status;
    ++*(status / 100 == 2 ? &round->passed : status == 429 ? &round->refused : &round->failed);
    const uint64_t took_us = (clock_monotonic_ns() - caller->due_ns) / NS_PER_US;
    latencies[took_us < LATENCY_SLOTS ? took_us : LATENCY_SLOTS - 1]++;
    round->longest_us = took_us > round->longest_us ? took_us : round->longest_us;
    caller->answered = true;
}

static void handle_event(struct round *round, struct caller *caller, uint32_t events)
{
    if (events & EPOLLOUT)
        continue_request(caller);
    if (events == EPOLLOUT)
        return;
    const enum progress progress = stream_receive(&caller->stream);
    if (progress == MESSAGE_WHOLE)
        count_answer(round, caller);
    if (progress == PEER_GONE) {
        round->unanswered += !caller->answered;
        round->closed += !request.closes;
        close(caller->stream.fd);
        free(caller->stream.head);
        caller->stream = (struct stream){.fd = -1, .poller = poller};
    }
    /* Waiting for the server to close leaves TIME_WAIT on its side, so we do not run out of ports. */
    const bool reusable = progress == MESSAGE_WHOLE && !request.closes && !caller->stream.closes;
    if (!caller->is_idle && (reusable || progress == PEER_GONE)) {
        caller->is_idle = true;
        idle[idle_count++] = caller;
    }
}

static void await_events(struct round *round)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    const int count = epoll_wait(poller, events, EVENTS_AT_ONCE, PATIENCE_MS);
    if (count == 0)
        errx(1, "no answer for %d ms", PATIENCE_MS);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            handle_event(round, events[i].data.ptr, events[i].events);
}

static void wake_at(uint64_t time_ns)
{
    const struct itimerspec when = {.it_value = {time_ns / NS_PER_S, time_ns % NS_PER_S}};
    must(timerfd_settime(timer, TFD_TIMER_ABSTIME, &when, NULL), "timerfd_settime");
}

/* Returns whether the round has more to send later. */
static bool send_due_requests(struct round *round)
{
    for (;; round->sent++) {
        const uint64_t now_ns = clock_monotonic_ns();
        const uint64_t due_ns = round->rate ? round->start_ns + round->sent * NS_PER_S / round->rate : now_ns;
        if (due_ns > now_ns && due_ns < round->end_ns)
            wake_at(due_ns);
        if (due_ns >= round->end_ns || due_ns > now_ns || idle_count == 0)
            return due_ns < round->end_ns;
        start_request(idle[--idle_count], due_ns);
    }
}

static size_t percentile_us(uint64_t answers, unsigned percent)
{
    size_t us = 0;
    for (uint64_t seen = latencies[0]; seen * 100 < answers * percent;)
        seen += latencies[++us];
    return us;
}

static void run_round(uint64_t duration_ms, uint64_t rate)
{
    memset(latencies, 0, sizeof latencies);
    struct round round = {.start_ns = clock_monotonic_ns(), .rate = rate};
    round.end_ns = round.start_ns + duration_ms * NS_PER_MS;
    while (send_due_requests(&round) || idle_count < connections)
        await_events(&round);
    const uint64_t answers = round.sent - round.unanswered;
    printf("{\"passed\": %lu, \"refused\": %lu, \"failed\": %lu, \"closed\": %lu, \"seconds\": %f, "
           "\"p50_us\": %zu, \"p99_us\": %zu, \"longest_us\": %lu}\n",
           round.passed, round.refused, round.failed + round.unanswered, round.closed,
           (double)(clock_monotonic_ns() - round.start_ns) / NS_PER_S, percentile_us(answers, 50),
           percentile_us(answers, 99), round.longest_us);
    fflush(stdout);
}

static void open_connections(void)
{
    struct round warm_up = {0};
    for (size_t i = 0; i < connections; i++) {
        struct caller *caller = &callers[i];
        caller->stream = (struct stream){.fd = -1, .poller = poller};
        start_request(caller, clock_monotonic_ns());
        while (idle_count <= i)
            await_events(&warm_up);
    }
    if (warm_up.unanswered || warm_up.closed)
        errx(1, "the server closed a connection");
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: bench_load PORT REQUEST_FILE CONNECTIONS KEYS");
    address = loopback_address(argv[1]);
    connections = number_argument(argv[3], 1, MOST_CONNECTIONS);
    keys = number_argument(argv[4], 1, MOST_KEYS);
    load_request(argv[2]);
    poller = must(epoll_create1(0), "epoll_create1");
    timer = must(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd_create");
    must(epoll_ctl(poller, EPOLL_CTL_ADD, timer, &(struct epoll_event){.events = EPOLLIN | EPOLLET}),
         "epoll_ctl");

    open_connections();
    for (char duration[16], rate[16]; scanf("%15s %15s", duration, rate) == 2;)
        run_round(number_argument(duration, 0, MOST_ROUND_MS), number_argument(rate, 0, MOST_RATE));
    return 0;
}
