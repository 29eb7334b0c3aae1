#include "cli/fetch/write_out.h"

#include <inttypes.h>

#include "base/json_writer.h"
#include "base/printable.h"

enum shape { TEXT, NUMBER, SIZE, SECONDS, VERSION };

static const struct measure {
    const char *name;
    CURLINFO info;
    enum shape shape;
} measures[] = {
    {"http_connect", CURLINFO_HTTP_CONNECTCODE, NUMBER},
    {"http_version", CURLINFO_HTTP_VERSION, VERSION},
    {"local_ip", CURLINFO_LOCAL_IP, TEXT},
    {"local_port", CURLINFO_LOCAL_PORT, NUMBER},
    {"num_connects", CURLINFO_NUM_CONNECTS, NUMBER},
    {"redirect_url", CURLINFO_REDIRECT_URL, TEXT},
    {"remote_ip", CURLINFO_PRIMARY_IP, TEXT},
    {"remote_port", CURLINFO_PRIMARY_PORT, NUMBER},
    {"scheme", CURLINFO_SCHEME, TEXT},
    {"size_download", CURLINFO_SIZE_DOWNLOAD_T, SIZE},
    {"size_header", CURLINFO_HEADER_SIZE, NUMBER},
    {"size_request", CURLINFO_REQUEST_SIZE, NUMBER},
    {"size_upload", CURLINFO_SIZE_UPLOAD_T, SIZE},
    {"speed_download", CURLINFO_SPEED_DOWNLOAD_T, SIZE},
    {"speed_upload", CURLINFO_SPEED_UPLOAD_T, SIZE},
    {"ssl_verify_result", CURLINFO_SSL_VERIFYRESULT, NUMBER},
    {"time_appconnect", CURLINFO_APPCONNECT_TIME_T, SECONDS},
    {"time_connect", CURLINFO_CONNECT_TIME_T, SECONDS},
    {"time_namelookup", CURLINFO_NAMELOOKUP_TIME_T, SECONDS},
    {"time_pretransfer", CURLINFO_PRETRANSFER_TIME_T, SECONDS},
    {"time_redirect", CURLINFO_REDIRECT_TIME_T, SECONDS},
    {"time_starttransfer", CURLINFO_STARTTRANSFER_TIME_T, SECONDS},
    {"time_total", CURLINFO_TOTAL_TIME_T, SECONDS},
};

/* A variable is a line of its name, a blank and its value. A quote before the value marks it as text. */
static void put_text(struct buf *out, const char *name, struct span text)
{
    buf_printf(out, "%s \"", name);
    text_add_printable(out, text);
    buf_add_char(out, '\n');
}

/* Without a transfer, as for an answer from the cache, every measure is zero. */
static void put_measure(struct buf *out, CURL *easy, const struct measure *measure)
{
    static const char *const versions[] = {"0", "1", "1.1", "2"};
    union {
        curl_off_t size;
        long number;
        char *text;
    } value = {0};
    if (easy)
        libcurl.easy_getinfo(easy, measure->info, &value);
    if (measure->shape == TEXT)
        put_text(out, measure->name, span_of(value.text));
    else if (measure->shape == VERSION)
        put_text(out, measure->name,
                 span_of((size_t)value.number < COUNT_OF(versions) ? versions[value.number] : "3"));
    else if (measure->shape == SECONDS)
        buf_printf(out, "%s %.6f\n", measure->name, (double)value.size / 1e6);
    else
        buf_printf(out, "%s %" PRId64 "\n", measure->name,
                   (int64_t)(measure->shape == SIZE ? value.size : value.number));
}

void write_out_measure(struct printout *printout, const struct job *job)
{
    buf_clear(&printout->measured);
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        put_measure(&printout->measured, job->easy, &measures[i]);
}

static void put_outcome(struct buf *out, const struct job *job, size_t number)
{
    const struct http_head *head = &job->response.head;
    char *url = NULL;
    if (job->request.url.handle)
        libcurl.url_get(job->request.url.handle, CURLUPART_URL, &url, 0);
    put_text(out, "url", span_of(url));
    put_text(out, "url_effective", span_of(url));
    if (url)
        libcurl.free(url);
    put_text(out, "content_type", http_value(head, FIELD_CONTENT_TYPE));
    put_text(out, "errormsg", span_of(job->code ? job->error.text : ""));
    put_text(out, "method", span_of(job->request.method));
    buf_printf(out, "exitcode %d\nhttp_code %u\nresponse_code %u\nnum_headers %u\nnum_redirects %u\n",
               job->code, head->status, head->status, head->field_count, job->redirects);
    buf_printf(out, "num_retries %u\nurlnum %zu\n", job->attempts - MIN(job->attempts, job->redirects + 1),
               number - 1);
}

static void put_json(struct buf *out, struct span variables)
{
    struct json_writer json = {.out = out};
    json_write_open(&json, NULL, '{');
    while (variables.len) {
        struct span value = span_cut(&variables, '\n');
        json_write_name(&json, span_cut(&value, ' '));
        if (span_equal(value, SPAN("\"")))
            json_write_null(&json, NULL);
        else if (span_starts(value, SPAN("\"")))
            json_write_string(&json, NULL, span_skip(value, 1));
        else
            json_write_raw(&json, NULL, value);
    }
    json_write_close(&json, '}');
}

static bool put_variable(struct buf *out, struct span variables, struct span name)
{
    if (span_equal(name, SPAN("json"))) {
        put_json(out, variables);
        return true;
    }
    while (variables.len) {
        struct span value = span_cut(&variables, '\n');
        if (!span_iequal(span_cut(&value, ' '), name))
            continue;
        if (span_equal(value, SPAN("0")) && http_list_has(SPAN("http_code,response_code,http_connect"), name))
            value = SPAN("000");
        buf_add(out, span_skip(value, span_starts(value, SPAN("\""))));
        return true;
    }
    return false;
}

/* Takes `opener`, a name and "}" from the front of `format`. */
static bool take_name(struct span *format, struct span opener, struct span *name)
{
    if (!span_starts(*format, opener) || !memchr(format->ptr, '}', format->len))
        return false;
    *format = span_skip(*format, opener.len);
    *name = span_cut(format, '}');
    return true;
}

static char take_character(struct span *format)
{
    static const char escapes[][4] = {"\\n\n", "\\r\r", "\\t\t", "%%%"};
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        if (span_starts(*format, (struct span){escapes[i], 2})) {
            *format = span_skip(*format, 2);
            return escapes[i][2];
        }
    }
    *format = span_skip(*format, 1);
    return format->ptr[-1];
}

/* Returns the name of a variable that there is not; or a NULL `ptr`. */
static struct span render(struct printout *printout, struct span format, const struct job *job, size_t number)
{
    if (!printout->measured.len)
        write_out_measure(printout, job);
    put_outcome(&printout->measured, job, number);
    struct buf *out = &printout->out;
    for (struct span name; format.len;) {
        if (take_name(&format, SPAN("%header{"), &name))
            buf_add(out, http_value_named(&job->response.head, name));
        else if (!take_name(&format, SPAN("%{"), &name))
            buf_add_char(out, take_character(&format));
        else if (http_list_has(SPAN("stdout,stderr"), name))
            out = span_iequal(name, SPAN("stdout")) ? &printout->out : &printout->err;
        else if (span_equal(name, SPAN("onerror")))
            format.len = job->code ? format.len : 0;
        else if (!put_variable(out, buf_span(&printout->measured), name))
            return name;
    }
    return (struct span){0};
}

void write_out_render(struct printout *printout, struct span format, const struct job *job, size_t number)
{
    render(printout, format, job, number);
    buf_fini(&printout->measured);
}

bool write_out_check(struct span format, struct error *error)
{
    struct printout printout = {0};
    const struct span unknown = render(&printout, format, &(struct job){.code = CURLE_FAILED_INIT}, 1);
    printout_fini(&printout);
    return !unknown.ptr || error_set(error, "-w: there is no variable %%{%.*s}; -w '%%{json}' shows them all",
                                     SPAN_ARG(unknown));
}

void printout_fini(struct printout *printout)
{
    buf_fini(&printout->measured);
    buf_fini(&printout->out);
    buf_fini(&printout->err);
}
