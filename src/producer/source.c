#include "producer/source.h"

#include "base/text.h"
#include "wire/writer.h"

bool source_send(struct source *source, uint64_t time)
{
	wire_uint(&source->packet, TRACE_PACKET_TIMESTAMP, time);
	if (!source->type->count)
		activity_note(&source->activity, source->written_events,
			      trace_writer_counts(source->writer).bytes, true);
	return sink_send(source->sink, &source->packet);
}

void source_end_drain(struct source *source)
{
	source->is_draining = false;
	source->host->advance(source->host);
}

bool source_find_probes(const struct source *source, const char *pattern, struct strings *events)
{
	bool is_complete = source->wants_start;
	// During the wait in find_probes, `uses_probes` keeps `other` alive, but not the source
	// after it. So this cannot be FOR_EACH_LINKED, which reads `next` beforehand.
	for (struct source *other = source->host->first; other; other = other->next) {
		if (!other->type->find_probes || !source_shares_session(other, source) ||
		    other->wants_stop)
			continue;
		is_complete &= !other->worker;
		if (!other->worker)
			other->type->find_probes(other, pattern, events);
	}
	return is_complete || events->count;
}

bool source_session_has_foreign_pids(const struct source *source)
{
	FOR_EACH_LINKED(other, source->host->first)
		if (other->has_foreign_pids && source_shares_session(other, source))
			return true;
	return false;
}

bool source_session_has(const struct source *source, const char *name)
{
	FOR_EACH_LINKED(other, source->host->first)
		if (text_equal(other->type->name, name) && source_shares_session(other, source))
			return true;
	return false;
}

static bool observes(const struct source *observer, const struct source *source)
{
	return observer->started && !observer->has_stopped && observer->type->observe &&
	       source_shares_session(observer, source);
}

struct observers source_observers(const struct source *source)
{
	struct observers observers = { .know_all_tasks = true };
	FOR_EACH_LINKED(other, source->host->first) {
		if (!observes(other, source))
			continue;
		observers.exist = true;
		observers.know_all_tasks &= other->knows_all_tasks;
		observers.want_descriptors |= other->observes_descriptors;
	}
	return observers;
}

void source_clear_observers(const struct source *source)
{
	FOR_EACH_LINKED(other, source->host->first)
		if (observes(other, source) && other->type->clear)
			other->type->clear(other);
}

void source_share_metadata(const struct source *source, const struct ftrace_metadata *metadata)
{
	FOR_EACH_LINKED(other, source->host->first)
		if (observes(other, source))
			other->type->observe(other, metadata);
}
