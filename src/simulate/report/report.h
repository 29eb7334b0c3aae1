/* The results of a simulation, for a terminal, a program or a browser. Each returns false without memory. */
#pragma once

#include "simulate/simulation.h"

bool simulation_print_text(FILE *out, const struct simulation *simulation);
bool simulation_print_json(FILE *out, const struct simulation *simulation);

/* One page, which loads nothing and has no script. */
bool simulation_print_html(FILE *out, const struct simulation *simulation);

/* Whether a file that starts so is such a page. */
bool simulation_is_html(struct span start);

/* The suggested limits, as a configuration. */
bool simulation_print_suggestion(FILE *out, const struct simulation *simulation);
