#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/settings.h"
#include "simulate/log/times.h"
#include "simulate/report/report.h"

struct choices {
    const char *config, *against, *html, *verdicts, *suggest, *tier;
    bool json;
};

static bool has_shown_progress;

static void show_progress(uint64_t lines, int percent)
{
    static uint64_t due_ns;
    const uint64_t now_ns = clock_monotonic_ns();
    if (now_ns < due_ns)
        return;
    due_ns = now_ns + 100 * NS_PER_MS;
    has_shown_progress = true;
    if (percent < 0)
        fprintf(stderr, "\rRead %" PRIu64 " lines", lines);
    else
        fprintf(stderr, "\rRead %" PRIu64 " lines, %d%%", lines, percent);
}

/* A file of limits alone is given an upstream, which is never called, so that its requests are a gateway's.
 */
static struct simulator_options load(const char *path, const struct choices *choices, const char *key)
{
    struct config *config = settings_load(&(struct config_source){.path = path});
    if (!config->all_upstream_count && !config->decisions) {
        config_free(config);
        config = settings_load(&(struct config_source){.path = path, .upstream = "http://127.0.0.1:9"});
    }
    return (struct simulator_options){
        config, choices->tier ? config_tier(config, span_of(choices->tier)) : NULL, key != NULL};
}

static bool parse_share(const char *written, uint32_t *ppm)
{
    struct span text = span_trim(span_of(written));
    uint64_t value;
    const bool has_sign = text.len && text.ptr[text.len - 1] == '%';
    if (!log_number_parse(span_trim(span_take(text, text.len - has_sign)), 10000, &value))
        return false;
    *ppm = (uint32_t)value;
    return value > (has_sign ? 0 : 10000) && value <= 1000000; /* 0.99 may mean 99% */
}

/* `--html access.log*` would otherwise write over the first log. */
static bool would_destroy(const char *path, bool (*is_earlier_output)(struct span start))
{
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    char start[8 << 10];
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t len = fd < 0 ? -1 : read(fd, start, sizeof start);
    if (fd >= 0)
        close(fd);
    return len < 0 || !is_earlier_output((struct span){start, (size_t)len});
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return a && stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int check_output(const char *flag, const char *path, bool (*is_earlier_output)(struct span start),
                        const struct simulation_options *options)
{
    for (size_t at = 0; at < options->path_count; at++)
        if (is_same_file(path, options->paths[at]))
            return cli_fail(EXIT_MISTAKE, "%s is also to be read; name another file to write", path);
    if (would_destroy(path, is_earlier_output))
        return cli_fail(EXIT_MISTAKE, "%s would replace %s, which it did not write; name another file", flag,
                        path);
    return 0;
}

static int check_choices(const struct choices *choices, struct simulation_options *options)
{
    if (choices->suggest && !parse_share(choices->suggest, &options->spared_ppm))
        return cli_fail(EXIT_MISTAKE,
                        "--suggest takes the share of callers to spare, such as 99%%, up to 100%%");
    if (options->key && !*options->key)
        return cli_fail(EXIT_MISTAKE, "--key is empty; put a name with a $ in single quotes");
    if (choices->tier && (!options->main.tier || (choices->against && !options->against.tier)))
        return cli_fail(EXIT_MISTAKE, "--tier %s: %s has no such tier", choices->tier,
                        options->main.tier ? choices->against : "the configuration");
    if (choices->html && choices->verdicts && strcmp(choices->html, choices->verdicts) == 0)
        return cli_fail(EXIT_MISTAKE, "--html and --verdicts both name %s; give each its own", choices->html);
    const int status = check_output("--html", choices->html, simulation_is_html, options);
    return status ? status : check_output("--verdicts", choices->verdicts, simulation_is_verdicts, options);
}

static int fail_to_write(const char *path)
{
    return cli_fail(1, "cannot write %s: %s", path, strerror(errno));
}

static bool close_output(FILE *file)
{
    const bool had_failed = ferror(file);
    return fclose(file) == 0 && !had_failed;
}

static int print_results(const struct simulation *simulation, const struct choices *choices)
{
    bool (*report)(FILE *, const struct simulation *) =
        choices->suggest ? simulation_print_suggestion : simulation_print_text;
    if (!(choices->json ? simulation_print_json : report)(stdout, simulation))
        return cli_fail(1, "out of memory");
    if (!choices->html)
        return 0;
    FILE *page = fopen(choices->html, "we");
    if (!page)
        return fail_to_write(choices->html);
    const bool had_memory = simulation_print_html(page, simulation);
    if (!close_output(page))
        return fail_to_write(choices->html);
    return had_memory ? 0 : cli_fail(1, "out of memory");
}

static int run(const struct choices *choices, struct simulation_options *options)
{
    if (choices->verdicts && !(options->verdicts = fopen(choices->verdicts, "we")))
        return fail_to_write(choices->verdicts);
    struct simulation simulation;
    struct error error;
    const bool has_run = simulation_run(&simulation, options, &error);
    if (has_shown_progress)
        fputs("\r\033[K", stderr);
    int status = has_run ? print_results(&simulation, choices) : cli_fail(EXIT_MISTAKE, "%s", error.text);
    if (options->verdicts && !close_output(options->verdicts))
        status = fail_to_write(choices->verdicts);
    simulation_fini(&simulation);
    return status;
}

int simulate_command(int argc, char **argv)
{
    struct choices choices = {0};
    struct simulation_options options = {.progress = isatty(STDERR_FILENO) ? show_progress : NULL};
    const struct flag flags[] = {
        {"config", 'c', "FILE", "the limits to try; without it, the default ones", .text = &choices.config},
        {"against", 0, "FILE", "show who gains and who loses by going from this file to that",
         .text = &choices.against},
        {"suggest", 0, "SHARE", "print the smallest limits that spare this share of callers: 99%",
         .text = &choices.suggest},
        {"format", 0, "FORMAT", "the log's format, as an nginx log_format string", .text = &options.format},
        {"key", 0, "FIELD", "the field that identifies a caller, such as remote_user", .text = &options.key},
        {"tier", 0, "NAME", "put every caller in this tier", .text = &choices.tier},
        {"json", 0, NULL, "print the results as JSON", .on = &choices.json},
        {"html", 0, "FILE", "also write a page with charts", .text = &choices.html},
        {"verdicts", 0, "FILE", "also write each request's verdict, as JSON lines",
         .text = &choices.verdicts},
        {0},
    };
    const struct syntax syntax = {
        .usage = "simulate [-c FILE] LOG...",
        .about =
            "Runs access logs through the gateway's decisions, and shows whom the limits would have refused.",
        .flags = flags,
        .least = 1,
        .most = INT32_MAX,
        .epilogue = "It reads the logs of nginx, Apache, Caddy, Traefik, AWS's load balancers and Weir, "
                    "plain or gzipped.\n"
                    "A LOG of - is standard input. It uses no data folder and no network.",
    };
    const struct operands logs = args_parse(&syntax, argc, argv);
    options.paths = logs.at;
    options.path_count = (size_t)logs.count;
    options.main = load(choices.config, &choices, options.key);
    if (choices.against)
        options.against = load(choices.against, &choices, options.key);
    int status = check_choices(&choices, &options);
    if (status == 0)
        status = run(&choices, &options);
    config_free((struct config *)options.main.config);
    config_free((struct config *)options.against.config);
    return status;
}
