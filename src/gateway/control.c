#include "gateway/control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/save.h"
#include "gateway/server.h"
#include "http/h1.h"
#include "keys/keyring.h"
#include "net/address.h"
#include "net/listener.h"

#define SOCKET_NAME "control.sock"
#define TIER_PATH "/tier"
#define ADMIN_PATH "/admin"

/* A socket's path holds only 107 bytes, so it is spelled through the open folder. */
static struct endpoint socket_in(int folder)
{
    struct endpoint endpoint = {.is_unix = true};
    snprintf(endpoint.host, sizeof endpoint.host, "/proc/self/fd/%d/" SOCKET_NAME, folder);
    return endpoint;
}

static int open_folder(const char *data_dir)
{
    return open(data_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static void tell(struct exchange *exchange, const char *failure)
{
    exchange_reply(exchange, failure ? 422 : 200, (struct span){0}, span_of(failure));
}

static void tell_of_reload(struct exchange *exchange, const char *failure)
{
    const struct server *server = exchange->context;
    if (failure || server->source.path)
        tell(exchange, failure);
    else
        exchange_reply(
            exchange, 200, (struct span){0},
            SPAN("The gateway has no file to reload, so its settings stay. Restart it with -c FILE."));
}

/* Work for a thread of libuv's. The exchange is held, so the server waits for it before freeing anything. */
struct job {
    uv_work_t work;
    struct services *services;
    bool failed;
    struct error error;
};

static struct job *job_of(uv_work_t *work)
{
    return CONTAINER_OF(work, struct job, work);
}

static void refresh_keys(uv_work_t *work)
{
    keyring_refresh(job_of(work)->services->keyring);
}

static void refresh_bans(uv_work_t *work)
{
    ban_follower_refresh(job_of(work)->services->bans);
}

static void save(uv_work_t *work)
{
    struct job *job = job_of(work);
    job->failed = !services_save(job->services, &job->error);
}

static void job_done(uv_work_t *work, int status)
{
    (void)status;
    struct job *job = job_of(work);
    struct exchange *exchange = exchange_of_state(job);
    tell(exchange, job->failed ? job->error.text : NULL);
    exchange_release(exchange);
}

static void start_job(struct exchange *exchange, uv_work_cb run)
{
    struct server *server = exchange->context;
    struct job *job = exchange_state(exchange);
    *job = (struct job){.services = &server->services};
    auditor_wake(((struct server *)exchange->context)->auditor); /* the command has left an entry */
    exchange_hold(exchange);
    uv_queue_work(exchange_loop(exchange), &job->work, run, job_done);
}

static void tell_of_tier(const struct config *config, struct exchange *exchange)
{
    const struct span name = exchange->request.query;
    struct error error;
    error_format(&error, "the running gateway has no tier \"%.*s\"; give this command its file, with -c %s",
                 SPAN_ARG(name), config->path ? config->path : "FILE");
    tell(exchange, config_tier(config, name) ? NULL : error.text);
}

static void tell_of_admin(struct listeners *listeners, struct exchange *exchange)
{
    char text[ENDPOINT_TEXT_SIZE];
    EACH_LISTENER (listener, listeners) {
        if (listener->open && listener->kind == LISTENER_ADMIN) {
            exchange_reply(exchange, 200, (struct span){0},
                           span_of(endpoint_format(&listener->endpoint, text)));
            return;
        }
    }
    tell(exchange, "off");
}

static void reload_for_command(struct server *server, struct exchange *exchange)
{
    const struct http_head *request = &exchange->request;
    const struct audit_actor actor = audit_local_actor("command", http_value_named(request, SPAN("user")),
                                                       http_value_named(request, SPAN("sudo-user")));
    reload_ask(server, exchange, tell_of_reload, &actor);
}

static void on_request(struct exchange *exchange)
{
    struct server *server = exchange->context;
    if (span_equal(exchange->request.path, SPAN("/keys"))) {
        start_job(exchange, refresh_keys);
    } else if (span_equal(exchange->request.path, SPAN("/bans"))) {
        start_job(exchange, refresh_bans);
    } else if (span_equal(exchange->request.path, SPAN("/save"))) {
        start_job(exchange, save);
    } else if (span_equal(exchange->request.path, SPAN(TIER_PATH))) {
        tell_of_tier(server->loaded->config, exchange);
    } else if (span_equal(exchange->request.path, SPAN(ADMIN_PATH))) {
        tell_of_admin(&server->listeners, exchange);
    } else {
        reload_for_command(server, exchange);
    }
}

void control_open(struct server *server)
{
    static const struct exchange_handler handler = {.state_size = sizeof(struct job), .request = on_request};
    const char *data_dir = server->first->config->data_dir;
    server->control_folder = open_folder(data_dir);
    struct endpoint endpoint = socket_in(server->control_folder);
    struct error error;
    int fd;
    if (!listener_bind(&endpoint, &fd, 1, &error) ||
        !proxy_listen(server->proxy, fd, &(struct listener_options){.handler = &handler, .context = server},
                      &error))
        log_warn("without %s/" SOCKET_NAME ", reload with SIGHUP rather than weir reload: %s", data_dir,
                 error.text);
}

void control_close(struct server *server)
{
    if (server->control_folder < 0)
        return;
    unlinkat(server->control_folder, SOCKET_NAME, 0);
    close(server->control_folder);
}

/* Returns the length of the whole answer, or -1 with errno set. */
static ssize_t ask(int folder, struct span request, time_t patience_s, char *answer, size_t size)
{
    const struct endpoint endpoint = socket_in(folder);
    struct address address;
    const char *cause;
    address_resolve(&endpoint, true, &address, 1, &cause);
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = patience_s}, sizeof(struct timeval));
    const bool asked = connect(fd, address_raw(&address), address.len) == 0 &&
                       send(fd, request.ptr, request.len, MSG_NOSIGNAL) > 0;
    /* With a timeout, even Ctrl-Z and `fg` interrupt it. */
    const ssize_t len = asked ? TEMP_FAILURE_RETRY(recv(fd, answer, size, MSG_WAITALL)) : -1;
    const int error = errno;
    close(fd);
    errno = error;
    return len;
}

static enum control_result send_command(const char *data_dir, struct span request, time_t patience_s,
                                        struct error *error)
{
    char answer[2048];
    const int folder = open_folder(data_dir);
    const ssize_t len = folder < 0 ? -1 : ask(folder, request, patience_s, answer, sizeof answer);
    if (len < 0 && (errno == ENOENT || errno == ECONNREFUSED))
        error_format(error, "no gateway is running on %s; give the same -c or --data-dir as to weir serve",
                     data_dir);
    else
        error_format(error, "the gateway on %s did not answer: %s", data_dir,
                     strerror(len < 0 ? errno : ECONNRESET));
    if (folder >= 0)
        close(folder);

    struct http_field fields[8];
    struct http_head head = {.fields = fields};
    enum problem problem;
    const struct span bytes = {answer, (size_t)MAX(len, 0)};
    const size_t head_len = h1_parse_response(bytes, (struct h1_bounds){sizeof answer, COUNT_OF(fields)},
                                              METHOD_POST, &head, &problem);
    if (!head_len)
        return CONTROL_UNREACHABLE;
    error_format(error, "%.*s", SPAN_ARG(span_skip(bytes, head_len)));
    return head.status == 200 ? CONTROL_DONE : CONTROL_REFUSED;
}

enum control_result control_reload(const char *data_dir, struct error *error)
{
    const struct audit_actor actor = audit_own_actor("command");
    char request[2 * ACTOR_TEXT_SIZE + 64];
    snprintf(request, sizeof request, "POST /reload HTTP/1.0\r\nUser: %s\r\nSudo-User: %s\r\n\r\n",
             actor.name, actor.sudo_user);
    return send_command(data_dir, span_of(request), 60, error);
}

enum control_result control_find_tier(const char *data_dir, const struct tier *tier, struct error *error)
{
    char request[CONFIG_NAME_MAX + 32];
    snprintf(request, sizeof request, "POST " TIER_PATH "?%.*s HTTP/1.0\r\n\r\n", SPAN_ARG(tier->name));
    return send_command(data_dir, span_of(request), 2, error);
}

enum control_result control_find_admin(const char *data_dir, struct endpoint *endpoint)
{
    struct error answer, error;
    const enum control_result result =
        send_command(data_dir, SPAN("POST " ADMIN_PATH " HTTP/1.0\r\n\r\n"), 2, &answer);
    struct endpoint found;
    if (result != CONTROL_DONE)
        return result;
    if (!endpoint_parse(span_of(answer.text), 0, &found, &error))
        return CONTROL_UNREACHABLE;
    *endpoint = found;
    return result;
}

void control_refresh_keys(const char *data_dir)
{
    send_command(data_dir, SPAN("POST /keys HTTP/1.0\r\n\r\n"), 2, &(struct error){0});
}

void control_refresh_bans(const char *data_dir)
{
    send_command(data_dir, SPAN("POST /bans HTTP/1.0\r\n\r\n"), 5, &(struct error){0});
}

enum control_result control_save(const char *data_dir, struct error *error)
{
    return send_command(data_dir, SPAN("POST /save HTTP/1.0\r\n\r\n"), 60, error);
}
