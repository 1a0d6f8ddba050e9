#include "filter/redaction.h"

#include "base/alloc.h"
#include "base/text.h"
#include "filter/pattern.h"
#include "trace_numbers.h"

#define POLICY(name) TRACE_CONFIG_TRACE_FILTER_SFP_##name
#define REPLACEMENT "P60REDACTED"

enum {
	MAX_RULES = 1024,
	SEMANTIC_TYPES = 128, // every rule applies to a string of a higher type
};

struct redaction_rule {
	int policy;
	struct pattern *pattern;
	char *name, *atrace_prefix;
	bool applies[SEMANTIC_TYPES];
};

static void rule_deinit(struct redaction_rule *rule)
{
	pattern_destroy(rule->pattern);
	free(rule->name);
	free(rule->atrace_prefix);
}

// A rule takes the place of an earlier one with the same name.
static struct redaction_rule *place_for(struct redaction *redaction, const char *name)
{
	FOR_EACH(rule, redaction->rules, redaction->count) {
		if (*name && text_equal(rule->name, name)) {
			rule_deinit(rule);
			return rule;
		}
	}
	return APPEND(redaction->rules, redaction->count);
}

static int add_rule(struct redaction *redaction,
		    const Pb__TraceConfig__TraceFilter__StringFilterRule *given,
		    struct failure *err)
{
	if (redaction->count == MAX_RULES)
		return refuse(err, "there may be %d string rules at most", MAX_RULES);
	struct redaction_rule *rule = place_for(redaction, or_empty(given->name));
	*rule = (struct redaction_rule){
		.policy = (int)given->policy,
		.name = xstrdup(or_empty(given->name)),
		.atrace_prefix = xstrdup(or_empty(given->atrace_payload_starts_with)),
		.applies[0] = !given->n_semantic_type,
	};
	if (rule->policy < POLICY(MATCH_REDACT_GROUPS) ||
	    rule->policy > POLICY(ATRACE_REPEATED_SEARCH_REDACT_GROUPS))
		return refuse(err, "the rule for \"%.100s\" has no valid policy",
			      or_empty(given->regex_pattern));
	FOR_EACH(type, given->semantic_type, given->n_semantic_type) {
		if ((unsigned)*type >= SEMANTIC_TYPES)
			return refuse(err, "a semantic_type must be below %d", SEMANTIC_TYPES);
		rule->applies[*type] = true;
	}
	return pattern_create(&rule->pattern, or_empty(given->regex_pattern),
			      rule->policy != POLICY(ATRACE_REPEATED_SEARCH_REDACT_GROUPS), err);
}

int redaction_init(struct redaction *redaction, const Pb__TraceConfig__TraceFilter *filter,
		   struct failure *err)
{
	*redaction = (struct redaction){ 0 };
	const Pb__TraceConfig__TraceFilter__StringFilterChain *chains[] = {
		filter->string_filter_chain, filter->string_filter_chain_v54
	};
	FOR_EACH(chain, chains, ARRAY_SIZE(chains))
		for (size_t i = 0; *chain && i < (*chain)->n_rules; i++)
			if (add_rule(redaction, (*chain)->rules[i], err) < 0)
				return -EINVAL;
	return 0;
}

void redaction_deinit(struct redaction *redaction)
{
	FOR_EACH(rule, redaction->rules, redaction->count)
		rule_deinit(rule);
	free(redaction->rules);
}

static void overwrite(uint8_t *text, size_t size)
{
	memset(text, '-', size);
	memcpy(text, REPLACEMENT, MIN(size, sizeof(REPLACEMENT) - 1));
}

// In "B|123|payload", the payload follows the second bar. The end of a slice has none.
static bool payload_starts_with(const uint8_t *text, size_t text_size, const char *prefix)
{
	const uint8_t *bar = NULL;
	if (text_size > 2 && text[0] != 'E')
		bar = memchr(text + 2, '|', text_size - 2);
	size_t size = strlen(prefix);
	return bar && size < (size_t)(text + text_size - bar) && memcmp(bar + 1, prefix, size) == 0;
}

// True if the rule has matched, so that no later one applies.
static bool apply_rule(const struct redaction_rule *rule, uint8_t *text, size_t size)
{
	struct span subject = { text, size };
	bool is_for_any_string =
		rule->policy == POLICY(MATCH_REDACT_GROUPS) || rule->policy == POLICY(MATCH_BREAK);
	if (!is_for_any_string && !payload_starts_with(text, size, rule->atrace_prefix))
		return false;
	bool has_matched = false;
	for (size_t offset = 0; offset <= size;) {
		const size_t *bounds;
		int count = pattern_match(rule->pattern, subject, offset, &bounds);
		if (!count)
			break;
		if (count < 0) {
			overwrite(text, size);
			return true;
		}
		if (rule->policy == POLICY(MATCH_BREAK) ||
		    rule->policy == POLICY(ATRACE_MATCH_BREAK))
			return true;
		for (size_t i = 2; i < 2 * (size_t)count; i += 2)
			if (bounds[i] < bounds[i + 1])
				overwrite(text + bounds[i], bounds[i + 1] - bounds[i]);
		if (rule->policy != POLICY(ATRACE_REPEATED_SEARCH_REDACT_GROUPS))
			return true;
		has_matched = true;
		// The search goes on after the match, and after an empty one a byte further.
		bool is_empty = bounds[1] <= MAX(offset, bounds[0]);
		offset = MAX(offset, bounds[1]) + is_empty;
	}
	return has_matched;
}

void redaction_apply(const struct redaction *redaction, uint8_t *text, size_t size,
		     uint32_t semantic_type)
{
	FOR_EACH(rule, redaction->rules, redaction->count)
		if ((semantic_type >= SEMANTIC_TYPES || rule->applies[semantic_type]) &&
		    apply_rule(rule, text, size))
			return;
}
