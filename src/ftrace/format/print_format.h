// Learns what an event's fields mean from the way in which the kernel prints them:
//
//   print fmt: "site=%pS peer=%pM", (void *)REC->call_site, REC->peer
//
// The print format is C source. It is searched, never run, so it cannot be malformed.
#pragma once

#include "ftrace/format/event_format.h"

// Sets each field's printed_as, and the format's state_letters. `text` follows "print fmt:".
void print_format_apply(struct event_format *format, const char *text);
