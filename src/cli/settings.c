#include "cli/settings.h"

#include <stdio.h>
#include <stdlib.h>

struct config *settings_load(const struct config_source *source)
{
    struct error error;
    struct config *config = config_load(source, &error);
    if (config)
        return config;
    /* No "weir: " before it, so that an editor can jump to FILE:LINE:COLUMN. */
    fprintf(stderr, "%s\n", error.text);
    exit(EXIT_MISTAKE);
}
