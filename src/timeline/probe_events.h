// Plans the kernel events that a session's probes need, and what each becomes on the timeline.
#pragma once

#include "probe/probe.h"
#include "timeline/track_mapping.h"

struct probe_event {
	const Pb__Probe *origin; // borrowed
	Pb__Probes *sites;	 // with the hidden arguments that pair calls
	char *name;
	bool is_enabled;
	struct track_mapping_request request; // it points into `sites` and `name`
};

// In the order in which they must be enabled. A zeroed struct is empty.
struct probe_events {
	struct probe_event *items;
	size_t count;
};

void probe_events_deinit(struct probe_events *events);

// A function's first entry probe and first return probe form a slice, and any other probe is an
// instant. A return that has exits gets an entry if it has none.
void probe_events_plan(struct probe_events *events, const Pb__Probes *probes);
// For the probes of header_markers.h: makes one event of all sites that are alike. Such an event
// goes to header_slices_add, and its request is not filled in.
void probe_events_group(struct probe_events *events, const Pb__Probes *probes);
