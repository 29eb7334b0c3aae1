/* The flags that say where the configuration comes from, for a command's table of flags:
 *
 *     struct config_source source = {0};
 *     const struct flag flags[] = {SETTINGS_FLAGS(&source), {0}};
 *     args_parse(...);
 *     struct config *config = settings_load(&source);
 *
 * No file and no upstream are needed unless `source.to_serve` is set. To reload, pass the same source to
 * config_load. */
#pragma once

#include "cli/args.h"
#include "config/config.h"

/* clang-format off */
#define SETTINGS_FLAGS(source) \
    {"config", 'c', "FILE", "read settings from this YAML file", .text = &(source)->path}, \
    {"data-dir", 0, "DIR", "where keys and budgets are kept (./weir-data)", .text = &(source)->data_dir}

/* SETTINGS_FLAGS, and those that only matter to a gateway. */
#define SERVE_FLAGS(source) \
    SETTINGS_FLAGS(source), \
    {"upstream", 0, "URL", "the API: http://, https://, h2c:// or unix:PATH", .text = &(source)->upstream}, \
    {"listen", 0, "ADDRESS", "where clients connect (127.0.0.1:8080)", .text = &(source)->listen}, \
    {"admin", 0, "ADDRESS", "the dashboard and admin API (127.0.0.1:8081), or off", .text = &(source)->admin}, \
    {"auth", 0, "MODE", "optional (the default), required or upstream", .text = &(source)->auth}, \
    {"workers", 0, "COUNT", "threads that serve requests, or auto (the default)", .text = &(source)->workers}, \
    {"shadow", 0, NULL, "limits count and report, but refuse nobody", .on = &(source)->shadow}
/* clang-format on */

/* The configuration, which the caller frees. Exits with EXIT_MISTAKE after naming one. */
struct config *settings_load(const struct config_source *source);
