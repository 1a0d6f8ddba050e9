// The arguments of `traceferry record` that put things on the timeline: probes, markers, slices,
// plots and library loads.
#pragma once

#include "base/string_list.h"
#include "cli/probe_target.h"

// A zeroed struct asks for nothing.
struct timeline_request {
	struct probe_requests probes;
	struct strings binaries; // of -x
	struct strings plots;	 // EVENT.FIELD
	struct strings slices;	 // BEGIN,END[,KEY]
	char **command;		 // borrowed; NULL ends it
	bool with_libraries;
};

void timeline_request_deinit(struct timeline_request *request);

// Fills empty options. The probes are resolved here rather than in the producer, so that the user
// hears of a mistake before anything starts. Upstream's producer gets no markers that were not
// asked for.
int timeline_request_fill(const struct timeline_request *request, bool has_own_producer,
			  Pb__Options *options, struct failure *err);
// The kinds of outcome that must not fail, as bits.
unsigned timeline_request_kinds(const struct timeline_request *request);
