// Learns what an event's fields mean from the way in which the kernel prints them:
//
//   print fmt: "site=%pS peer=%pM", (void *)REC->call_site, REC->peer
//
// The print format is C source. It is searched, never run, so it cannot be malformed.
#pragma once

#include "ftrace/format/event_format.h"

// Sets each field's printed_as, and the format's state_letters. `text` follows "print fmt:".
void print_format_apply(struct event_format *format, const char *text);

// Returns the comma or the closing parenthesis after the argument that starts at `at`, or the end
// of the text. The format string is an argument too.
const char *print_format_argument_end(const char *at);

// A conversion of the format string, such as %*lx.
struct conversion_spec {
	const char *start;   // its %
	const char *letters; // from its letter on; NULL if the string has no further conversion
	size_t stars;	     // the arguments that it takes before its own, as widths
};

// Moves *at past the next conversion before `end`.
struct conversion_spec print_format_next_conversion(const char **at, const char *end);
