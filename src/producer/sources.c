#include "producer/sources.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "producer/producer.h"
#include "wire/message.h"
#include "wire/writer.h"

static const struct source_type *const types[] = {
	&ftrace_source,	     &process_stats_source, &sys_stats_source,
	&system_info_source, &inode_map_source,	    &libraries_source,
};

void sources_register(struct producer_port *port)
{
	FOR_EACH(type, types, ARRAY_SIZE(types)) {
		AUTO(buffer_deinit) struct buffer descriptor = { 0 };
		if ((*type)->describe)
			(*type)->describe(&descriptor);
		producer_port_register(port, (*type)->name, (*type)->clear, span_of(&descriptor));
	}
}

void producer_list_sources(struct strings *names)
{
	FOR_EACH(type, types, ARRAY_SIZE(types))
		strings_add(names, (*type)->name);
}

static struct source *find(const struct source_host *host, uint64_t id)
{
	struct source *source = host->first;
	while (source && source->id != id)
		source = source->next;
	return source;
}

static const struct source_type *find_type(const char *name)
{
	FOR_EACH(type, types, ARRAY_SIZE(types))
		if (name && text_equal((*type)->name, name))
			return *type;
	return NULL;
}

void sources_setup(struct source_host *host, uint64_t id, const Pb__DataSourceConfig *config)
{
	if (find(host, id))
		return;
	const struct source_type *type = find_type(config->name);
	if (!type) {
		log_warning("the service asked for \"%s\", which this producer does not offer",
			    config->name ? config->name : "");
		return;
	}
	size_t count = 0;
	struct source **end = &host->first;
	for (; *end; end = &(*end)->next)
		count++;
	if (count == SOURCES_MAX) {
		log_warning("%s is not set up: %d data sources are running", type->name,
			    SOURCES_MAX);
		return;
	}

	struct source *source = *end = xmalloc(sizeof(*source));
	*source = (struct source){
		.type = type,
		.host = host,
		.config = message_clone(config),
		.state = xcalloc(1, type->state_size),
		.id = id,
		.writer = producer_port_open_writer(host->port, config),
	};
	source->sink = trace_writer_sink(source->writer);
	if (type->setup)
		type->setup(source);
}

void sources_start(struct source_host *host, uint64_t id)
{
	struct source *source = find(host, id);
	if (!source || source->started)
		return;
	source->started = true;
	source->type->start(source);
}

void sources_flush(struct source_host *host, const uint64_t *ids, size_t count)
{
	FOR_EACH(id, ids, count) {
		struct source *source = find(host, *id);
		if (source && source->started && source->type->flush)
			source->type->flush(source);
	}
	// Only now, since flushing one source can give another something to write.
	FOR_EACH(id, ids, count) {
		struct source *source = find(host, *id);
		if (source)
			trace_writer_flush(source->writer);
	}
}

void sources_clear(struct source_host *host, uint64_t id)
{
	struct source *source = find(host, id);
	if (source && source->started && source->type->clear)
		source->type->clear(source);
}

void sources_stop(struct source_host *host, uint64_t id)
{
	struct source *source = find(host, id);
	if (!source)
		return;
	if (source->type->stop)
		source->type->stop(source);
	uint64_t dropped = trace_writer_dropped_packets(source->writer);
	if (dropped)
		log_warning("%s: %" PRIu64 " packets found no room in shared memory",
			    source->type->name, dropped);

	UNLINK(host->first, source);
	trace_writer_destroy(source->writer);
	message_free(source->config);
	buffer_deinit(&source->packet);
	free(source->state);
	free(source);
	if (!host->first)
		memory_release();
}

void sources_stop_all(struct source_host *host)
{
	// Those that observe go last, to hear of the others' final events.
	for (struct source *source = host->first, *next; source; source = next) {
		next = source->next;
		if (!source->type->observe)
			sources_stop(host, source->id);
	}
	while (host->first)
		sources_stop(host,
			     host->first->id); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
}

bool source_send(struct source *source, uint64_t time)
{
	wire_uint(&source->packet, TRACE_PACKET_TIMESTAMP, time);
	return sink_send(source->sink, &source->packet);
}

static bool observes(const struct source *observer, const struct source *source)
{
	return observer->started && observer->type->observe &&
	       observer->config->tracing_session_id == source->config->tracing_session_id;
}

bool source_session_has_foreign_pids(const struct source *source)
{
	for (const struct source *other = source->host->first; other; other = other->next)
		if (other->has_foreign_pids &&
		    other->config->tracing_session_id == source->config->tracing_session_id)
			return true;
	return false;
}

bool source_has_observers(const struct source *source)
{
	for (const struct source *other = source->host->first; other; other = other->next)
		if (observes(other, source))
			return true;
	return false;
}

void source_share(const struct source *source, const struct ftrace_metadata *metadata)
{
	for (struct source *other = source->host->first; other; other = other->next)
		if (observes(other, source))
			other->type->observe(other, metadata);
}
