// This does not use the C library's regcomp, because a pattern of ten bytes from any consumer can
// make that overflow the stack, or take time and memory without bound. A pattern is compiled to a
// program of steps, a Thompson NFA, and a match follows all paths through the program at once.
//
//   a?    FORK +2,  a                  a*    FORK +3,  a,  FORK -1
//   a+    a,  FORK -1                  a|b   FORK +3,  a,  JUMP +2,  b
#include "config/name_pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define UNBOUNDED UINT64_MAX

struct byte_set {
	uint64_t words[4];
};

struct step {
	enum {
		MATCH_BYTE, // consumes one byte, which must be in the set
		FORK,	    // goes both to the next step and to the one at the distance
		JUMP,	    // goes to the step at the distance
		AT_START,   // ^
		AT_END	    // $
	} kind;
	int distance; // relative, so that steps can be copied
	struct byte_set set;
};

struct program {
	struct step *steps;
	size_t count;
	// While compiling.
	const char *at;	   // the rest of the pattern
	const char *error; // the first one, or NULL
	int depth;	   // of parentheses
	size_t work;	   // all steps ever added, including those that a repeat wrote again
};

static void program_deinit(struct program *program)
{
	free(program->steps);
}

// Keeps the first error. The rest of the pattern is dropped, which ends every loop of the parser.
static void set_error(struct program *program, const char *error)
{
	if (!program->error)
		program->error = error;
	program->at = "";
}

// Moves past the text if it comes next.
static bool skip_text(struct program *program, const char *text)
{
	const char *rest = text_after(program->at, text);
	if (!rest)
		return false;
	program->at = rest;
	return true;
}

static void add_range(struct byte_set *set, unsigned first, unsigned last)
{
	for (unsigned byte = first; byte <= last; byte++)
		set->words[byte / 64] |= UINT64_C(1) << byte % 64;
}

static void add_class(struct byte_set *set, int (*has)(int), bool is_negated)
{
	for (unsigned byte = 0; byte < 256; byte++)
		if ((byte < 128 && has((int)byte)) != is_negated)
			add_range(set, byte, byte);
}

static int is_word(int byte)
{
	return isalnum(byte) || byte == '_';
}

// Adds a class such as \d to the set or, between brackets, one such as [:digit:]. Returns false if
// no class comes next.
static bool parse_class(struct program *program, struct byte_set *set, bool in_brackets)
{
	static const struct {
		const char *name;
		int (*has)(int);
	} classes[] = {
		{ "\\d", isdigit },	  { "\\D", isdigit },	    { "\\s", isspace },
		{ "\\S", isspace },	  { "\\w", is_word },	    { "\\W", is_word },
		{ "[:alnum:]", isalnum }, { "[:alpha:]", isalpha }, { "[:blank:]", isblank },
		{ "[:cntrl:]", iscntrl }, { "[:digit:]", isdigit }, { "[:graph:]", isgraph },
		{ "[:lower:]", islower }, { "[:print:]", isprint }, { "[:punct:]", ispunct },
		{ "[:space:]", isspace }, { "[:upper:]", isupper }, { "[:xdigit:]", isxdigit },
	};
	FOR_EACH(class, classes, ARRAY_SIZE(classes)) {
		if ((in_brackets || *class->name == '\\') && skip_text(program, class->name)) {
			bool is_negated = isupper((uint8_t) class->name[1]); // \D, \S and \W
			add_class(set, class->has, is_negated);
			return true;
		}
	}
	return false;
}

static uint8_t parse_character(struct program *program)
{
	bool is_escaped = skip_text(program, "\\");
	uint8_t byte = (uint8_t)*program->at;
	if (!byte)
		set_error(program, "it ends after a backslash, or between brackets");
	else if (is_escaped && isalnum(byte))
		set_error(program, "of letters and digits, only d, s, w, D, S and W may follow a "
				   "backslash");
	else
		program->at++;
	return byte;
}

// Between brackets, a character may also be written as [.c.] or [=c=].
static uint8_t parse_member(struct program *program)
{
	const char *at = program->at;
	if (at[0] != '[' || !at[1] || !strchr(".=:", at[1]))
		return parse_character(program);
	if (at[1] != ':' && at[2] && at[3] == at[1] && at[4] == ']')
		program->at += strlen("[.c.]");
	else
		set_error(program, "it has an unknown class of characters");
	return (uint8_t)at[2];
}

static void parse_brackets(struct program *program, struct byte_set *set)
{
	bool is_negated = skip_text(program, "^");
	do {
		if (parse_class(program, set, true))
			continue;
		uint8_t first = parse_member(program), last = first;
		if (!text_after(program->at, "-]") && skip_text(program, "-"))
			last = parse_member(program);
		if (last < first)
			set_error(program, "a range runs backwards");
		add_range(set, first, last);
	} while (!program->error && !skip_text(program, "]"));
	if (is_negated)
		FOR_EACH(word, set->words, ARRAY_SIZE(set->words))
			*word = ~*word;
}

static void add_step(struct program *program, struct step step)
{
	*APPEND(program->steps, program->count) = step;
	program->work++;
	if (program->count > NAME_PATTERN_MAX_STEPS)
		set_error(program, "with its counts written out, it has more than 4096 steps");
}

// Replaces the steps from `start` on with `min` to `max` copies of them.
static void repeat(struct program *program, size_t start, uint64_t min, uint64_t max)
{
	size_t size = program->count - start;
	if (!size)
		return;
	AUTO_FREE struct step *body = xcalloc(size, sizeof(*body));
	memcpy(body, program->steps + start, size * sizeof(*body));
	program->count = start;
	uint64_t copies = max == UNBOUNDED ? MAX(min, 1) : max;
	// An optional copy starts with a fork past its end, and past the fork that loops back.
	int skip = (int)size + (max == UNBOUNDED ? 2 : 1);
	for (uint64_t copy = 0; copy < copies && !program->error; copy++) {
		if (copy >= min)
			add_step(program, (struct step){ .kind = FORK, .distance = skip });
		FOR_EACH(step, body, size)
			add_step(program, *step);
	}
	if (max == UNBOUNDED)
		add_step(program, (struct step){ .kind = FORK, .distance = -(int)size });
}

static uint64_t parse_number(struct program *program, uint64_t if_absent)
{
	size_t digits = strspn(program->at, TEXT_DIGITS);
	uint64_t value = digits ? MIN(text_leading_u64(program->at), UNBOUNDED - 1) : if_absent;
	program->at += digits;
	return value;
}

static void parse_count(struct program *program, size_t start)
{
	bool is_empty = *program->at == '}';
	uint64_t min = parse_number(program, 0);
	uint64_t max = skip_text(program, ",") ? parse_number(program, UNBOUNDED) : min;
	if (is_empty || max < min || !skip_text(program, "}"))
		set_error(program, "a count is written as {N}, {N,} or {LEAST,MOST}");
	else
		repeat(program, start, min, max);
}

static void parse_repeats(struct program *program, size_t start)
{
	for (char mark; (mark = *program->at) && strchr("*+?{", mark);) {
		program->at++;
		if (mark == '{')
			parse_count(program, start);
		else if (mark == '?')
			repeat(program, start, 0, 1);
		else
			repeat(program, start, mark == '+' ? 1 : 0, UNBOUNDED);
	}
}

static void parse_alternatives(struct program *program);

static void parse_atom(struct program *program)
{
	if (skip_text(program, "(?:") || skip_text(program, "(")) {
		program->depth++;
		parse_alternatives(program);
		program->depth--;
		if (!skip_text(program, ")"))
			set_error(program, "a '(' is never closed");
		return;
	}
	struct step step = { .kind = MATCH_BYTE };
	if (strchr("*+?{", *program->at)) {
		set_error(program, "there is nothing to repeat before a '*', '+', '?' or '{'");
	} else if (skip_text(program, ".")) {
		add_range(&step.set, 0, UINT8_MAX);
	} else if (skip_text(program, "[")) {
		parse_brackets(program, &step.set);
	} else if (!parse_class(program, &step.set, false)) {
		uint8_t byte = parse_character(program);
		add_range(&step.set, byte, byte);
	}
	add_step(program, step);
}

static void parse_alternatives(struct program *program)
{
	size_t start = program->count;
	while (*program->at && *program->at != '|' && (*program->at != ')' || !program->depth)) {
		if (skip_text(program, "^")) {
			add_step(program, (struct step){ .kind = AT_START });
		} else if (skip_text(program, "$")) {
			add_step(program, (struct step){ .kind = AT_END });
		} else {
			size_t atom = program->count;
			parse_atom(program);
			parse_repeats(program, atom);
		}
	}
	if (!skip_text(program, "|"))
		return;
	// The first alternative is optional, and ends by jumping over the others.
	add_step(program, (struct step){ .kind = JUMP });
	repeat(program, start, 0, 1);
	size_t jump = program->count - 1;
	parse_alternatives(program);
	if (!program->error)
		program->steps[jump].distance = (int)(program->count - jump);
}

static int compile(struct program *program, const char *pattern, struct failure *err)
{
	*program = (struct program){ .at = pattern };
	if (strlen(pattern) > NAME_PATTERN_MAX_SIZE)
		return refuse(err, "the expression \"%.100s\" is longer than %d bytes", pattern,
			      NAME_PATTERN_MAX_SIZE);
	parse_alternatives(program);
	if (program->error)
		return refuse(err, "\"%.100s\" is no regular expression: %s", pattern,
			      program->error);
	return 0;
}

int name_pattern_check(const char *pattern, size_t *work, struct failure *err)
{
	AUTO(program_deinit) struct program program;
	if (compile(&program, pattern, err) < 0)
		return -EINVAL;
	*work += program.work;
	if (*work > NAME_PATTERN_MAX_WORK)
		return refuse(err, "together, the regular expressions have more than %d steps",
			      NAME_PATTERN_MAX_WORK);
	return 0;
}

// Marks a step as reached, and every step that it leads to without consuming a byte. The index one
// past the last step stands for a match.
static void reach(const struct program *program, bool *reached, size_t index, bool at_start,
		  bool at_end)
{
	while (!reached[index]) {
		reached[index] = true;
		if (index == program->count)
			return;
		const struct step *step = &program->steps[index];
		if (step->kind == MATCH_BYTE || (step->kind == AT_START && !at_start) ||
		    (step->kind == AT_END && !at_end))
			return;
		if (step->kind == FORK)
			reach(program, reached, index + 1, at_start, at_end);
		index += step->distance ? (size_t)step->distance : 1;
	}
}

static bool set_has(const struct byte_set *set, uint8_t byte)
{
	return set->words[byte / 64] >> byte % 64 & 1;
}

bool name_pattern_matches(const char *pattern, const char *name)
{
	AUTO(program_deinit) struct program program;
	struct failure err;
	if (compile(&program, pattern, &err) < 0)
		return false;
	AUTO_FREE bool *reached = xcalloc(2, program.count + 1);
	bool *before = reached + program.count + 1;
	reach(&program, reached, 0, true, !*name);
	for (const uint8_t *byte = (const uint8_t *)name; *byte; byte++) {
		memcpy(before, reached, program.count + 1);
		memset(reached, false, program.count + 1);
		for (size_t i = 0; i < program.count; i++)
			if (before[i] && set_has(&program.steps[i].set, *byte))
				reach(&program, reached, i + 1, false, !byte[1]);
	}
	return reached[program.count];
}
