#include "inspect/profile_text.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "inspect/figures.h"

enum {
	// With the usual ten rows in a list, the tree goes down to 2%.
	TREE_SHARES_FOR_EACH_ROW = 5
};

static struct phrase weight_of(const struct profile *profile, uint64_t weight)
{
	return profile->is_time ? figure_duration(weight, false) : units_count(weight);
}

static void write_functions(const struct profile *profile, const struct profile_function *functions,
			    size_t count, const char *order, struct buffer *out)
{
	buffer_printf(out, "       own   share      total   share  function, by %s\n", order);
	FOR_EACH(function, functions, count) {
		bool shows_file = *function->name != '['; // else the name is the file's
		text_append_line(out, "%10s %6.1f%% %10s %6.1f%%  %s%s%s%s",
				 weight_of(profile, function->own).text,
				 figure_percent(function->own, profile->total),
				 weight_of(profile, function->total).text,
				 figure_percent(function->total, profile->total), function->name,
				 shows_file ? " (" : "", shows_file ? function->file : "",
				 shows_file ? ")" : "");
	}
}

static int larger_total_first(const void *a, const void *b)
{
	const struct profile_function *left = a, *right = b;
	if (left->total != right->total)
		return left->total > right->total ? -1 : 1;
	return strcmp(left->name, right->name);
}

static void write_lists(const struct profile *profile, size_t top, struct buffer *out)
{
	size_t count = MIN(profile->function_count, top), with_own = 0;
	if (!count)
		return;
	while (with_own < count && profile->functions[with_own].own)
		with_own++;
	write_functions(profile, profile->functions, with_own, "own share", out);
	size_t size = profile->function_count * sizeof(*profile->functions);
	AUTO_FREE struct profile_function *sorted = memcpy(xmalloc(size), profile->functions, size);
	qsort(sorted, profile->function_count, sizeof(*sorted), larger_total_first);
	buffer_printf(out, "\n");
	write_functions(profile, sorted, count, "total share", out);
}

// Writes the subtree of the calls whose totals are at least `least`. A function's only callee goes
// straight below it, so that a long chain needs neither indentation nor recursion.
static void write_callees(const struct profile *profile, const struct call_node *node,
			  uint64_t least, struct buffer *margin, struct buffer *out)
{
	const struct call_node *calls = profile->calls;
	for (const struct call_node *first;
	     node->first_child && (first = &calls[node->first_child])->total >= least;
	     node = first) {
		bool branches = node == calls ||
				(first->next_sibling && calls[first->next_sibling].total >= least);
		for (const struct call_node *callee = first;
		     callee != calls && callee->total >= least;
		     callee = &calls[callee->next_sibling]) {
			text_append_line(out, "%6.1f%% %6.1f%%  %s%s%s",
					 figure_percent(callee->total, profile->total),
					 figure_percent(callee->own, profile->total),
					 buffer_text(margin), branches ? "+- " : "", callee->name);
			if (!branches)
				break;
			bool is_last =
				!callee->next_sibling || calls[callee->next_sibling].total < least;
			buffer_printf(margin, "%s  ", is_last ? " " : "|");
			write_callees(profile, callee, least, margin, out);
			margin->size -= strlen("|  ");
		}
		if (branches)
			return;
	}
}

void profile_write_text(const struct profile *profile, size_t top, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer facts = { 0 };
	buffer_printf(&facts, "%s", units_of(profile->samples, "stack").text);
	if (profile->is_time)
		buffer_printf(&facts, " for %s %s", weight_of(profile, profile->total).text,
			      profile->is_wait ? "of waiting" : "of CPU time");
	if (profile->cut_samples)
		buffer_printf(&facts, ", %s of them cut", units_count(profile->cut_samples).text);
	if (profile->idle)
		buffer_printf(&facts, "; %s idle is left out",
			      weight_of(profile, profile->idle).text);
	buffer_printf(out, "\n");
	text_append_line(out, "Profile of %s: %s", profile->name, buffer_text(&facts));
	if (!profile->total)
		return;
	write_lists(profile, top, out);

	uint64_t shares = (uint64_t)MAX(MIN(top, 1000), 1) * TREE_SHARES_FOR_EACH_ROW;
	buffer_printf(out, "\n  total     own  call tree, down to %.2g%%\n",
		      100.0 / (double)shares);
	AUTO(buffer_deinit) struct buffer margin = { 0 };
	write_callees(profile, profile->calls, (profile->total - 1) / shares + 1, &margin, out);
}

void profile_write_folded(const struct profile *profile, struct buffer *out)
{
	const struct call_node **chain = NULL;
	FOR_EACH(node, profile->calls, profile->call_count) {
		uint64_t count = profile->is_wait ? (node->own + 500) / 1000 : node->own_samples;
		size_t depth = 0;
		for (const struct call_node *at = node; count && at != profile->calls;
		     at = &profile->calls[at->parent])
			*APPEND(chain, depth) = at;
		while (depth--) {
			size_t start = out->size;
			text_append_printable(out, chain[depth]->name, strlen(chain[depth]->name));
			for (; start < out->size; start++)
				if (out->data[start] == ';')
					out->data[start] = ':';
			if (depth)
				buffer_printf(out, ";");
			else
				buffer_printf(out, " %" PRIu64 "\n", count);
		}
	}
	free(chain);
}
