#include "ftrace/control/function_graph.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

// A colon would make the text a command, such as "schedule:traceoff", and a leading "!" a removal.
static bool is_pattern(const char *text)
{
	return text_only_has(text, TEXT_IDENTIFIER ".$*?[]-") && strlen(text) <= FORMAT_MAX_NAME;
}

// Empties a list of functions. The kernel's listing has comments and module names, which cannot be
// written back, so the undo log gets only the names.
static int clear_list(struct control *control, const char *path, struct failure *err)
{
	AUTO_FREE char *listing = file_text(control->fs.fd, "%s", path);
	AUTO(buffer_deinit) struct buffer names = { 0 };
	for (char *cursor = listing, *line; listing && (line = text_next_line(&cursor));) {
		const char *name = text_next_word(&line);
		if (name && is_pattern(name))
			buffer_printf(&names, "%s\n", name);
	}
	return undo_set(&control->undo, &control->fs, path, "", buffer_text(&names), err);
}

// `field` is the config field that the patterns came from, for messages.
static int fill_list(struct control *control, const char *path, const char *field,
		     char *const *patterns, size_t count, struct outcomes *problems,
		     struct failure *err)
{
	int result = control->graph_on ? 0 : clear_list(control, path, err);
	// Without patterns the list need not exist: only the top level has set_graph_function.
	if (!count)
		return 0;
	if (result < 0)
		return result;

	size_t accepted = 0;
	FOR_EACH(pattern, patterns, count) {
		AUTO_FREE char *line = xasprintf("%s\n", *pattern);
		if (!is_pattern(*pattern))
			outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, field,
				     "\"%.100s\" is no function name or glob", *pattern);
		else if (tracefs_write(&control->fs, path, O_APPEND, line, err) < 0)
			outcomes_add(problems, OUTCOME_SETTING, OUTCOME_IGNORED, field,
				     "no traceable function matches \"%s\"", *pattern);
		else
			accepted++;
	}
	return accepted ? 0 : refuse(err, "none of the %s can be used", field);
}

static int set_depth(struct control *control, uint32_t max_depth, struct failure *err)
{
	AUTO_FREE char *depth = xasprintf("%" PRIu32, max_depth);
	// "No limit" must not lift the limit of an earlier call, and needs no such file.
	if (!max_depth && (control->graph_on || !file_exists(control->fs.fd, "max_graph_depth")))
		return 0;
	return undo_set(&control->undo, &control->fs, "max_graph_depth", depth, NULL, err);
}

int function_graph_enable(struct control *control, const struct function_graph *graph,
			  struct outcomes *problems, struct failure *err)
{
	if (control->is_trial) {
		AUTO_FREE char *tracers = file_text(control->fs.fd, "available_tracers");
		bool has_tracer = tracers && strstr(tracers, "function_graph");
		return has_tracer ? 0 : refuse(err, "this kernel has no function_graph tracer");
	}
	// Changing the tracer empties the buffer.
	if (control->preserved) {
		AUTO_FREE char *tracer = file_text(control->fs.fd, "current_tracer");
		if (control->read_only || (tracer && text_after(tracer, "function_graph")))
			return 0;
		return refuse(err, "a preserved buffer keeps its tracer");
	}

	int result = fill_list(control, "set_ftrace_filter", "function_filters", graph->filters,
			       graph->filter_count, problems, err);
	if (result == 0)
		result = fill_list(control, "set_graph_function", "function_graph_roots",
				   graph->roots, graph->root_count, problems, err);
	if (result == 0)
		result = set_depth(control, graph->max_depth, err);
	if (result < 0 || control->graph_on)
		return result;

	result = undo_set(&control->undo, &control->fs, "current_tracer", "function_graph", "nop",
			  err);
	control->graph_on = result == 0;
	return result;
}
