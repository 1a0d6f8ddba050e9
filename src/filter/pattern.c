#include "filter/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"
#include "base/library.h"

#define FUNCTIONS(X, prefix)                        \
	X(prefix, code_free_8)                      \
	X(prefix, compile_8)                        \
	X(prefix, get_error_message_8)              \
	X(prefix, get_ovector_pointer_8)            \
	X(prefix, match_8)                          \
	X(prefix, match_data_create_from_pattern_8) \
	X(prefix, match_data_free_8)
LIBRARY_DEFINE(pcre2, "libpcre2-8.so.0", FUNCTIONS, pcre2_)

// This precedes each expression. It bounds the steps and the KiB that one search can take. And as
// in ECMAScript, which Perfetto uses on Linux, a dot matches neither \r nor \n.
#define SETTINGS "(*LIMIT_MATCH=1000000)(*LIMIT_HEAP=16384)(*ANYCRLF)"

struct pattern {
	pcre2_code_8 *code;
	pcre2_match_data_8 *match;
	bool looks_behind;
};

int pattern_create(struct pattern **out, const char *expression, bool is_whole, struct failure *err)
{
	static bool is_loaded;
	const char *problem = is_loaded ? NULL : load_pcre2();
	if (problem)
		return refuse(err, "redaction needs PCRE2 (Debian's libpcre2-8-0): %s", problem);
	is_loaded = true;

	struct buffer source = { 0 };
	buffer_printf(&source, SETTINGS "%s", expression);
	uint32_t options =
		PCRE2_DOLLAR_ENDONLY | (is_whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
	int error;
	size_t offset;
	pcre2_code_8 *code =
		pcre2.compile_8(source.data, source.size, options, &error, &offset, NULL);
	buffer_deinit(&source);
	if (!code) {
		uint8_t reason[128];
		pcre2.get_error_message_8(error, reason, sizeof(reason));
		return refuse(err, "the pattern \"%.100s\" is invalid: %s", expression, reason);
	}
	pcre2_match_data_8 *match = pcre2.match_data_create_from_pattern_8(code, NULL);
	if (!match) {
		pcre2.code_free_8(code);
		return fail(err, ENOMEM, "cannot compile \"%.100s\"", expression);
	}
	*out = xmalloc(sizeof(**out));
	**out = (struct pattern){ code, match, strstr(expression, "(?<") != NULL };
	return 0;
}

void pattern_destroy(struct pattern *pattern)
{
	if (!pattern)
		return;
	pcre2.match_data_free_8(pattern->match);
	pcre2.code_free_8(pattern->code);
	free(pattern);
}

int pattern_match(struct pattern *pattern, struct span text, size_t offset, const size_t **bounds)
{
	// Perfetto searches the rest as a text of its own, so that ^ matches there. A
	// look-behind, which Perfetto lacks, needs the whole text.
	size_t skipped = pattern->looks_behind ? 0 : offset;
	text = span_from(text, skipped);
	int count = pcre2.match_8(pattern->code, text.data, text.size, offset - skipped, 0,
				  pattern->match, NULL);
	if (count == PCRE2_ERROR_NOMATCH)
		return 0;
	size_t *found = pcre2.get_ovector_pointer_8(pattern->match);
	for (int i = 0; i < 2 * count; i++)
		found[i] += skipped;
	*bounds = found;
	return count;
}
