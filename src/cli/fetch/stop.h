/* Turns the signals that would end the program into a request to stop, so that it can save what it has. */
#pragma once

#include <stdbool.h>

/* After such a signal, a system call that blocks fails with EINTR within two seconds. A closed pipe and a
 * file at its size limit become errors of write(). */
void stop_catch_signals(void);

/* The signal that came, or 0. */
int stop_signal(void);

/* Whether a second one has come. */
bool stop_insists(void);

/* Ends the program by that signal, if one came, as a shell expects. */
void stop_obey(void);
