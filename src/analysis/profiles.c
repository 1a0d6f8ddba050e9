#include "analysis/profiles.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "reader/threads.h"

struct stack_sum {
	uint32_t process; // its number in `processes`
	uint32_t stack;
	uint64_t samples, weight;
};

// What is needed while one profile's functions and tree are made.
struct summing {
	struct profile *profile;
	const struct stack_table *table;
	struct string_table keys;    // of the functions: the name, a NUL and the file
	struct map function_indexes; // from a frame's number, plus 1
	struct string_table names;   // of the tree's nodes
	struct map children;	     // from a node's index and a name's number
	uint32_t *frames;	     // of the stack at hand, the innermost first
	size_t frame_count;
	bool keeps_recursion;
};

#define IDLE_NAME "<idle>"

void profiles_deinit(struct profiles *profiles)
{
	FOR_EACH(profile, profiles->items, profiles->count) {
		FOR_EACH(function, profile->functions, profile->function_count) {
			free(function->name);
			free(function->file);
		}
		free(profile->name);
		free(profile->functions);
		free(profile->calls);
		free(profile->stacks);
		map_deinit(&profile->by_stack);
	}
	free(profiles->items);
	string_table_deinit(&profiles->processes);
}

static struct profile *find_profile(struct profiles *profiles, const struct event *sample)
{
	FOR_EACH(profile, profiles->items, profiles->count)
		if (span_equal(span_of_text(profile->name), sample->name) &&
		    profile->is_time == sample->stack->is_time)
			return profile;
	if (profiles->count == PROFILES_MAX)
		return NULL;
	struct profile *profile = APPEND(profiles->items, profiles->count);
	*profile = (struct profile){ .name = span_to_text(sample->name),
				     .is_time = sample->stack->is_time,
				     .is_wait = sample->stack->is_wait };
	return profile;
}

static const char *process_of(const struct event *sample)
{
	if (!sample->tid)
		return IDLE_NAME;
	const char *name = thread_label(sample->thread ? sample->thread->leader : NULL);
	if (!*name)
		name = thread_label(sample->thread);
	return *name ? name : "<...>";
}

void profiles_add(struct profiles *profiles, const struct event *sample)
{
	struct profile *profile = find_profile(profiles, sample);
	if (!profile)
		return;
	profiles->table = sample->stack->table;
	const char *name = process_of(sample);
	uint64_t process =
		string_table_add(&profiles->processes, (struct span){ name, strlen(name) + 1 });
	uint64_t key = process << 32 | sample->stack->number;
	size_t place = (size_t)map_get(&profile->by_stack, key);
	if (!place) {
		*APPEND(profile->stacks, profile->stack_count) =
			(struct stack_sum){ .process = (uint32_t)process,
					    .stack = sample->stack->number };
		map_set(&profile->by_stack, key, place = profile->stack_count);
	}
	profile->stacks[place - 1].samples++;
	profile->stacks[place - 1].weight += sample->stack->weight;
}

static struct profile_function *function_of(struct summing *s, uint32_t number)
{
	struct profile *profile = s->profile;
	size_t place = (size_t)map_get(&s->function_indexes, number);
	if (place)
		return &profile->functions[place - 1];
	struct frame frame = stack_table_frame(s->table, number);
	struct span file = stack_table_file_name(s->table, frame);
	AUTO(buffer_deinit) struct buffer key = { 0 };
	stack_table_append_label(s->table, frame, &key);
	buffer_append(&key, "", 1);
	buffer_append(&key, file.data, file.size);
	place = string_table_add(&s->keys, span_of(&key));
	if (place > profile->function_count)
		*APPEND(profile->functions, profile->function_count) =
			(struct profile_function){ .name = xstrdup(buffer_text(&key)),
						   .file = span_to_text(file) };
	map_set(&s->function_indexes, number, place);
	return &profile->functions[place - 1];
}

static uint32_t child_of(struct summing *s, uint32_t parent, const char *name)
{
	struct profile *profile = s->profile;
	uint64_t key = (uint64_t)parent << 32 | string_table_add(&s->names, span_of_text(name));
	uint32_t child = (uint32_t)map_get(&s->children, key);
	if (child)
		return child;
	if (profile->call_count == PROFILE_MAX_CALLS)
		return parent;
	child = (uint32_t)profile->call_count;
	*APPEND(profile->calls, profile->call_count) =
		(struct call_node){ .name = name, .parent = parent };
	map_set(&s->children, key, child);
	return child;
}

// The idle task is at work only while it serves an interrupt.
static bool is_idle(struct summing *s, const char *process)
{
	if (!s->profile->is_time || !text_equal(process, IDLE_NAME))
		return false;
	FOR_EACH(number, s->frames, s->frame_count) {
		struct span name =
			stack_table_text(s->table, stack_table_frame(s->table, *number).function);
		if (memmem(name.data, name.size, "softirq", strlen("softirq")) ||
		    memmem(name.data, name.size, "handle_irq_event", strlen("handle_irq_event")))
			return false;
	}
	return true;
}

// The frame whose own time a stack counts as: the innermost. But the innermost frames of every wait
// are the scheduler's, so a wait takes the innermost one outside the kernel.
static uint32_t own_frame(const struct summing *s)
{
	if (!s->profile->is_wait)
		return *s->frames;
	FOR_EACH(number, s->frames, s->frame_count)
		if (!stack_table_is_in_kernel(s->table, stack_table_frame(s->table, *number)))
			return *number;
	return *s->frames;
}

static void add_stack(struct summing *s, const struct stack_sum *sum, const char *process)
{
	struct profile *profile = s->profile;
	s->frame_count = 0;
	for (uint32_t at = sum->stack; at; at = stack_table_node(s->table, at).caller)
		*APPEND(s->frames, s->frame_count) = stack_table_node(s->table, at).frame;
	if (is_idle(s, process)) {
		profile->idle += sum->weight;
		return;
	}
	profile->samples += sum->samples;
	profile->total += sum->weight;
	// A recursive function adds to its total only once for each stack.
	uint64_t stamp = (uint64_t)(sum - profile->stacks) + 1;
	uint32_t node = child_of(s, 0, process);
	for (size_t i = s->frame_count; i--;) {
		struct profile_function *function = function_of(s, s->frames[i]);
		function->total += function->stamp == stamp ? 0 : sum->weight;
		function->stamp = stamp;
		if (i + 1 == s->frame_count && text_equal(function->name, CUT_FRAME_NAME))
			profile->cut_samples += sum->samples;
		if (s->keeps_recursion || profile->calls[node].name != function->name)
			node = child_of(s, node, function->name);
	}
	if (s->frame_count)
		function_of(s, own_frame(s))->own += sum->weight;
	profile->calls[node].own += sum->weight;
	profile->calls[node].own_samples += sum->samples;
}

static int compare_functions(const void *a, const void *b)
{
	const struct profile_function *left = a, *right = b;
	if (left->own != right->own)
		return left->own > right->own ? -1 : 1;
	if (left->total != right->total)
		return left->total > right->total ? -1 : 1;
	return strcmp(left->name, right->name);
}

static int smaller_first(const void *a, const void *b)
{
	const struct call_node *left = *(struct call_node *const *)a,
			       *right = *(struct call_node *const *)b;
	if (left->total != right->total)
		return left->total < right->total ? -1 : 1;
	return strcmp(right->name, left->name);
}

// Sums the totals, and links the siblings. A child comes after its parent in the array, so one pass
// from the end is enough for the totals.
static void link_calls(struct profile *profile)
{
	struct call_node *calls = profile->calls;
	size_t count = profile->call_count - 1;
	AUTO_FREE struct call_node **order = xcalloc(count + 1, sizeof(struct call_node *));
	for (size_t i = count; i; i--) {
		calls[i].total += calls[i].own;
		calls[calls[i].parent].total += calls[i].total;
		order[i - 1] = &calls[i];
	}
	qsort(order, count, sizeof(struct call_node *), smaller_first);
	FOR_EACH(node, order, count) {
		(*node)->next_sibling = calls[(*node)->parent].first_child;
		calls[(*node)->parent].first_child = (uint32_t)(*node - calls);
	}
}

static void finish_profile(const struct profiles *profiles, struct profile *profile,
			   bool keeps_recursion)
{
	struct summing s = { .profile = profile,
			     .table = profiles->table,
			     .keeps_recursion = keeps_recursion };
	*APPEND(profile->calls, profile->call_count) = (struct call_node){ .name = "" };
	FOR_EACH(sum, profile->stacks, profile->stack_count)
		add_stack(&s, sum, string_table_get(&profiles->processes, sum->process).data);
	link_calls(profile);
	if (profile->function_count)
		qsort(profile->functions, profile->function_count, sizeof(*profile->functions),
		      compare_functions);
	string_table_deinit(&s.keys);
	string_table_deinit(&s.names);
	map_deinit(&s.function_indexes);
	map_deinit(&s.children);
	free(s.frames);
}

// CPU time comes first, and waits next.
static int compare_profiles(const void *a, const void *b)
{
	const struct profile *left = a, *right = b;
	int order = (2 * right->is_time - right->is_wait) - (2 * left->is_time - left->is_wait);
	return order ? order : strcmp(left->name, right->name);
}

void profiles_finish(struct profiles *profiles, bool keeps_recursion)
{
	FOR_EACH(profile, profiles->items, profiles->count)
		finish_profile(profiles, profile, keeps_recursion);
	if (profiles->count)
		qsort(profiles->items, profiles->count, sizeof(*profiles->items), compare_profiles);
}
