#include "timeline/probe_events.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/install.h"
#include "probe/returns.h"
#include "wire/message.h"

enum {
	PAIRING_ARGUMENTS = 3 // the most that finish_event adds to a probe
};

void probe_events_deinit(struct probe_events *events)
{
	FOR_EACH(event, events->items, events->count) {
		message_free(event->sites);
		free(event->name);
	}
	free(events->items);
}

static struct probe_event *add_event(struct probe_events *events, const Pb__Probe *origin,
				     const char *suffix)
{
	struct probe_event *event = APPEND(events->items, events->count);
	*event = (struct probe_event){ .origin = origin,
				       .sites = probes_create(),
				       .name = xasprintf("%s%s", origin->title, suffix) };
	event->request.name = event->name;
	return event;
}

static const char *add_hidden(Pb__Probe *site, const char *name, char *fetch)
{
	Pb__Probe__Argument *argument = probe_add_argument(site, name, fetch);
	PB_SET(argument, shown, SHOWN(HIDDEN));
	return argument->name;
}

// Completes the request, once the event has its sites. If the event is a part of a slice, `end` is
// that slice's return, and each site gets the hidden arguments that pair calls. Otherwise it is
// NULL.
static void finish_event(struct probe_event *event, const Pb__Probe *end)
{
	struct track_mapping_request *request = &event->request;
	request->probe = event->sites->probe[0];
	request->pair = (uintptr_t)end;
	if (!end)
		return;
	// The registry makes one kernel event of equal probes, which could then not fire in the
	// order of probe_events_plan. So at a shared exit, the argument's name keeps them apart.
	bool is_ordered = request->call.is_shared && request->kind != MAP_TO_CATCH;
	AUTO_FREE char *name =
		is_ordered ? xasprintf("tf_stack%zu", end->n_exit) : xstrdup("tf_stack");
	FOR_EACH(site, event->sites->probe, event->sites->n_probe) {
		request->field = add_hidden(*site, name, xstrdup("$stack"));
		if (!end->goroutine)
			continue;
		// The second word of a goroutine is the top of its stack.
		request->goroutine_field =
			add_hidden(*site, "tf_goroutine", xstrdup(end->goroutine));
		request->top_field =
			add_hidden(*site, "tf_top", xasprintf("+8(%s)", end->goroutine));
	}
}

// The first probe on the entry, or on the return, of the same function as `probe`. NULL if there is
// none, or if it has no room for the arguments that pair it.
static const Pb__Probe *find_on_same_function(const Pb__Probes *probes, const Pb__Probe *probe,
					      bool on_return)
{
	if (!probe->function)
		return NULL;
	FOR_EACH(other, probes->probe, probes->n_probe)
		if ((bool)(*other)->on_return == on_return &&
		    text_equal(or_empty((*other)->function), probe->function) &&
		    text_equal(or_empty((*other)->binary), or_empty(probe->binary)) &&
		    (*other)->n_argument + PAIRING_ARGUMENTS <= PROBE_MAX_ARGUMENTS)
			return *other;
	return NULL;
}

// The return of the slice that `probe` begins or ends, or NULL.
static const Pb__Probe *end_of_slice(const Pb__Probes *probes, const Pb__Probe *probe)
{
	const Pb__Probe *entry = find_on_same_function(probes, probe, false);
	const Pb__Probe *end = find_on_same_function(probes, probe, true);
	if (!end || (!entry && !end->n_exit) || (probe != entry && probe != end))
		return NULL;
	return end;
}

static void plan_plain(struct probe_events *events, const Pb__Probe *probe, const Pb__Probe *end)
{
	struct probe_event *event = add_event(events, probe, probe->on_return ? "%return" : "");
	probes_add_copy(event->sites, probe);
	if (end) {
		event->request.kind = probe == end ? MAP_TO_RETURN : MAP_TO_CALL;
		event->request.call = (struct call_rule){
			.stack_is_lower = probe->stack_is_lower,
			.loops = end->loops && probe->offset == end->offset,
			.has_kernel_return = end->binary && !end->n_exit,
		};
	}
	finish_event(event, end);
}

// Plans the entry of a function for which only a return was asked for.
static void plan_implied_entry(struct probe_events *events, const Pb__Probe *end)
{
	Pb__Probe entry = *end;
	entry.on_return = false;
	PB_SET(&entry, stack_is_lower, end->call_size > 0);
	entry.n_argument = entry.n_exit = 0;
	plan_plain(events, &entry, end);
	events->items[events->count - 1].origin = end;
}

// Plans the exits of one kind. `entry` is NULL if the probe's returns are instants.
static void plan_exits(struct probe_events *events, const Pb__Probe *probe, const Pb__Probe *entry,
		       Pb__Probe__Exit__Kind kind, bool is_shared)
{
	size_t first = events->count;
	FOR_EACH(exit, probe->exit, probe->n_exit) {
		if ((*exit)->kind != kind || (bool)(*exit)->is_shared != is_shared)
			continue;
		if (events->count == first || !probe_events_have_sites())
			add_event(events, probe, "%return");
		Pb__Probe *site =
			returns_add_exit(events->items[events->count - 1].sites, probe, *exit);
		if (kind == EXIT_KIND(CATCH)) { // all functions share this event
			free(site->event);
			site->event = xstrdup("catch");
		}
	}
	// At a return instruction or a jump, the stack pointer is as it was at the function's
	// start. If
	// the entry probe is later than that, calls are paired by where it is after the return.
	bool is_exact = entry && entry->offset == probe->offset;
	int offset = is_exact || kind == EXIT_KIND(CATCH) ? 0 : 1; // in units of call_size
	if (kind == EXIT_KIND(HARMLESS_CALL)) // the kernel's return probe fires after the return
		offset--;
	for (size_t i = first; i < events->count; i++) {
		struct probe_event *event = &events->items[i];
		if (entry && kind == EXIT_KIND(CATCH))
			event->request.kind = MAP_TO_CATCH;
		else if (entry)
			event->request.kind =
				kind == EXIT_KIND(TAIL_CALL) ? MAP_TO_TAIL_CALL : MAP_TO_RETURN;
		event->request.call =
			(struct call_rule){ .stack_offset = offset * (int)probe->call_size,
					    .is_exact = is_exact,
					    .stack_is_lower = probe->call_size,
					    .is_shared = is_shared };
		finish_event(event, entry ? probe : NULL);
	}
}

static void plan_return(struct probe_events *events, const Pb__Probes *probes,
			const Pb__Probe *probe)
{
	static const Pb__Probe__Exit__Kind kinds[] = { EXIT_KIND(RETURN), EXIT_KIND(HARMLESS_CALL),
						       EXIT_KIND(TAIL_CALL), EXIT_KIND(CATCH) };
	const Pb__Probe *entry = NULL;
	if (end_of_slice(probes, probe)) {
		entry = find_on_same_function(probes, probe, false);
		if (!entry) // plan_implied_entry makes one at the return's own offset
			entry = probe;
	}
	FOR_EACH(kind, kinds, ARRAY_SIZE(kinds)) {
		plan_exits(events, probe, entry, *kind, false);
		if (entry)
			plan_exits(events, probe, entry, *kind, true);
	}
}

// Of several probes on one instruction, the kernel fires the last that was enabled first. So
// entries come after exits. A function that tail-calls another has all of that one's exits and
// more, so those with the most exits come first, and their slices end last.
void probe_events_plan(struct probe_events *events, const Pb__Probes *probes)
{
	for (size_t count = PROBE_MAX_EXITS; count; count--)
		FOR_EACH(probe, probes->probe, probes->n_probe)
			if ((*probe)->n_exit == count)
				plan_return(events, probes, *probe);
	FOR_EACH(probe, probes->probe, probes->n_probe) {
		const Pb__Probe *end = end_of_slice(probes, *probe);
		if (!(*probe)->n_exit)
			plan_plain(events, *probe, end);
		else if (end && !find_on_same_function(probes, end, false))
			plan_implied_entry(events, end);
	}
}

static bool are_alike(const Pb__Probe *a, const Pb__Probe *b)
{
	if (a->n_argument != b->n_argument || !text_equal(a->title, b->title) ||
	    !text_equal(a->binary, b->binary))
		return false;
	for (size_t i = 0; i < a->n_argument; i++)
		if (a->argument[i]->shown != b->argument[i]->shown ||
		    !text_equal(strrchr(a->argument[i]->fetch, ':'),
				strrchr(b->argument[i]->fetch, ':')))
			return false;
	return true;
}

void probe_events_group(struct probe_events *events, const Pb__Probes *probes)
{
	bool may_group = probe_events_have_sites();
	FOR_EACH(probe, probes->probe, probes->n_probe) {
		struct probe_event *found = NULL;
		FOR_EACH(event, events->items, events->count)
			if (may_group && are_alike(event->origin, *probe))
				found = event;
		if (!found)
			found = add_event(events, *probe, "");
		probes_add_copy(found->sites, *probe);
	}
}
