#include "ftrace/control/placement.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "base/text.h"
#include "ftrace/control/markers.h"
#include "ftrace/control/selection.h"

static bool wants_markers(const Pb__FtraceConfig *config)
{
	FOR_EACH(entry, config->ftrace_events, config->n_ftrace_events) {
		const char *filter;
		AUTO_FREE char *pattern = selection_split_filter(*entry, &filter);
		if (selection_matches(pattern, "ftrace", "print") ||
		    selection_matches(pattern, "ftrace", "bprint") ||
		    selection_matches(pattern, "ftrace", "bputs"))
			return true;
	}
	return config->n_atrace_categories || config->n_atrace_apps;
}

// An instance can run the function graph from Linux 6.11, but has no roots and no depth of its own.
static bool graph_needs_top_level(const Pb__FtraceConfig *config)
{
	return config->enable_function_graph &&
	       (config->n_function_graph_roots || config->function_graph_max_depth ||
		!system_kernel_is_at_least(6, 11));
}

struct placement placement_choose(const struct tracefs *top, const Pb__FtraceConfig *config,
				  bool own_instance)
{
	struct placement placement = { .name = or_empty(config->instance_name),
				       .wants_markers = wants_markers(config) };
	// A persistent instance should have the markers from just before a reset, but programs
	// write them to the top level.
	if (placement.wants_markers && tracefs_is_persistent(top, placement.name) &&
	    !config->preserve_ftrace_buffer && file_exists(top->fd, MARKERS_COPY_OPTION))
		placement.marker_route = MARKERS_COPIED;
	if (!own_instance || (!*placement.name && graph_needs_top_level(config)))
		return placement;
	if (faccessat(top->fd, "instances", W_OK, 0) < 0) {
		placement.name = "";
		return placement;
	}
	placement.is_new = true;
	// Programs can write to an instance whose name the config gives.
	if (placement.wants_markers && !*placement.name)
		placement.marker_route = file_exists(top->fd, MARKERS_COPY_OPTION)
						 ? MARKERS_COPIED
						 : MARKERS_FROM_TOP;
	return placement;
}

const char *placement_cleared_instance(const struct placement *placement,
				       const Pb__FtraceConfig *config)
{
	bool has_only_a_new_one = placement->is_new && !*placement->name &&
				  placement->marker_route != MARKERS_FROM_TOP;
	return config->preserve_ftrace_buffer || has_only_a_new_one ? NULL : placement->name;
}
