/* Makes one request with libweir-client from several threads at once, and prints a line for each outcome.
 *
 * library_caller THREADS METHOD URL [idempotent] */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weir/client.h>

enum { MOST_THREADS = 16, MAX_TIME_MS = 50000 };

static struct weir_request request;

static void *call(void *client)
{
    struct weir_response response;
    const int code = weir_fetch(client, &request, &response);
    printf("%d|%d|%u|%s|%s\n", code, response.status, response.attempts, response.body ? response.body : "",
           response.error);
    weir_response_free(&response);
    return NULL;
}

int main(int argc, char **argv)
{
    const size_t count = argc >= 4 ? strtoul(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS)
        return 2;
    request = (struct weir_request){.method = argv[2], .url = argv[3]};
    if (strcmp(request.method, "GET") != 0) {
        request.body = "pay";
        request.body_len = strlen("pay");
    }
    struct weir_client *client = weir_client_new(
        &(struct weir_client_options){.max_time_ms = MAX_TIME_MS, .idempotent = argc > 4}, NULL);
    if (!client)
        return 1;
    pthread_t threads[MOST_THREADS];
    size_t started = 0;
    while (started < count && pthread_create(&threads[started], NULL, call, client) == 0)
        started++;
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    weir_client_free(client);
    return started != count;
}
