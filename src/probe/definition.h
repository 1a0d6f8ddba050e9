// Parses probe definitions. The grammar is that of perf probe, and parsing looks nothing up.
//
//   definition   [[GROUP:]EVENT=]LOCATION [ARGUMENT]...
//   LOCATION     FUNCTION[+OFFSET|:LINE|%return][@SOURCE]
//                FUNCTION[@SOURCE];PATTERN
//                FILE:LINE or FILE;PATTERN
//                [%][sdt_]PROVIDER:MARKER
//   ARGUMENT     [NAME=]EXPRESSION[:CAST]
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/failure.h"

enum {
	DEFINITION_MAX_SIZE = 16 << 10,
	PROBE_MAX_ARGUMENTS = 128,
};

enum argument_kind {
	ARGUMENT_FETCH,	     // in the kernel's own syntax, where $argN may stand for a register
	ARGUMENT_VARIABLE,   // a C expression
	ARGUMENT_RESULT,     // $retval
	ARGUMENT_PARAMETERS, // $params
	ARGUMENT_LOCALS,     // $vars
};

// In both structs, an absent text is NULL, and a position is an offset into the definition's text,
// for messages.
struct argument_definition {
	enum argument_kind kind;
	char *name, *expression, *cast;
	size_t position;
};

struct definition {
	const char *text; // borrowed
	char *group, *event;
	char *function; // may be a glob; for a marker, its name
	char *provider; // of an SDT marker
	char *source;	// a file, or a symbol's version
	char *pattern;	// a glob for source lines
	bool has_offset, has_line, on_return;
	uint64_t offset;
	uint64_t line;		  // counts from the function's first line, if there is a function
	size_t position;	  // of the location
	size_t modifier_position; // of its offset, line, pattern or %return
	struct argument_definition *arguments;
	size_t argument_count;
};

// Whatever the outcome, definition_deinit must follow.
int definition_parse(struct definition *definition, const char *text, struct failure *err);
void definition_deinit(struct definition *definition);

// True if an argument is a C expression, $params or $vars.
bool definition_has_variables(const struct definition *definition);
// True if the text is made only of the characters that a fetch argument can have.
bool definition_is_fetch(const char *text);

// Puts the definition, the column and the word at that position before the message in err.
void definition_point_at(const struct definition *definition, size_t position, struct failure *err);
// Like refuse, for a fault at that position.
#define definition_refuse(definition, position, err, ...) \
	(failure_set(err, 0, __VA_ARGS__), definition_point_at(definition, position, err), -EINVAL)
