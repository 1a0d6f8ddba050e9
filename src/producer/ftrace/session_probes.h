// The probes of an ftrace session, and the markers of traceferry.h: resolves them, defines and
// enables their events, and connects those to the timeline. Whatever fails goes into the source's
// outcomes.
#pragma once

#include "probe/registry.h"
#include "producer/ftrace/session.h"
#include "timeline/header_slices.h"
#include "timeline/probe_events.h"

// A zeroed struct is empty. It must not move.
struct session_probes {
	Pb__Probes *defined, *markers;
	struct probe_events events, marker_events;
	struct header_slices header_slices;
	struct strings trigger_events; // the GROUP/NAME of each event of TRACEFERRY_TRIGGER
	struct timed_functions *timed; // for each slow_call
	size_t timed_count;
};

bool session_probes_are_wanted(const Pb__Options *options);
void session_probes_setup(struct session_probes *probes, struct ftrace_session *session,
			  struct track_mapper *mapper);
void session_probes_deinit(struct session_probes *probes);

// Maps the events of the probes that `pattern` names, by their event or their title. Returns how
// many there are.
int session_probes_map(struct session_probes *probes, struct ftrace_session *session,
		       struct track_mapper *mapper, const char *pattern,
		       struct track_mapping_request request, struct failure *err);

// The GROUP/NAME that the event has in that registry, where it is defined if need be. The caller
// frees it. NULL after a failure.
char *session_probe_event_name(struct ftrace_session *session, struct probe_registry *registry,
			       const struct probe_event *event, struct failure *err);
// Adds that name for each event that `pattern` names, but not in a trial. Returns their number.
int session_probes_find(const struct session_probes *probes, struct ftrace_session *session,
			struct probe_registry *registry, const char *pattern,
			struct strings *events, struct failure *err);

// Why the slow_call has no probes, or NULL if it has them.
const char *session_probes_why_untimed(const struct session_probes *probes,
				       const Pb__SlowCall *call);
// True if the probe is on one of the slow_call's functions.
bool session_probes_is_timed(const struct session_probes *probes, const Pb__SlowCall *call,
			     const Pb__Probe *probe);

// Both load the event's format into *format, which the caller frees.
int session_enable_event(struct ftrace_session *session, const char *group, const char *name,
			 struct event_format *format, struct failure *err);
int session_enable_probe(struct ftrace_session *session, const Pb__Probes *sites,
			 struct event_format *format, struct failure *err);

// Resolving reads whole binaries, and changes nothing in the kernel. So the loop and other
// sessions' setups go on between these two calls.
void session_begin_resolving(const struct ftrace_session *session);
void session_end_resolving(const struct ftrace_session *session);
