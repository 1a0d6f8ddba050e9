#include "producer/sources.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ipc/producer_port.h"
#include "wire/message.h"

enum {
	MAX_SOURCES = 256
};

struct shared_state {
	const struct shared_state_type *type;
	void *state;
};

static void *find_shared_state(const struct source_host *host, const struct shared_state_type *type)
{
	FOR_EACH(shared, host->shared_states, host->shared_state_count)
		if (shared->type == type)
			return shared->state;
	return NULL;
}

void sources_init(struct source_host *host, uv_loop_t *loop, const struct source_type *const *types,
		  const struct source_settings *settings)
{
	*host = (struct source_host){ .loop = loop, .settings = *settings, .types = types };
	for (size_t i = 0; types[i]; i++) {
		const struct shared_state_type *type = types[i]->shared_state_type;
		if (!type || find_shared_state(host, type))
			continue;
		const struct shared_state shared = { type, type->create(host) };
		*APPEND(host->shared_states, host->shared_state_count) = shared;
	}
}

void sources_deinit(struct source_host *host)
{
	FOR_EACH(shared, host->shared_states, host->shared_state_count)
		shared->type->destroy(shared->state);
	free(host->shared_states);
	map_deinit(&host->interrupted_sessions);
}

void sources_register(const struct source_host *host)
{
	for (size_t i = 0; host->types[i]; i++) {
		const struct source_type *type = host->types[i];
		AUTO(buffer_deinit) struct buffer descriptor = { 0 };
		if (type->describe)
			type->describe(&descriptor);
		bool handles_clear = type->clear != NULL;
		producer_port_register(host->port, type->name, handles_clear, span_of(&descriptor));
	}
}

static struct source *find_source(const struct source_host *host, uint64_t id)
{
	struct source *source = host->first;
	while (source && source->id != id)
		source = source->next;
	return source;
}

static const struct source_type *find_type(const struct source_host *host, const char *name)
{
	for (size_t i = 0; host->types[i]; i++)
		if (text_equal(host->types[i]->name, name))
			return host->types[i];
	return NULL;
}

void sources_setup(struct source_host *host, uint64_t id, const Pb__DataSourceConfig *config)
{
	if (find_source(host, id))
		return;
	const char *name = or_empty(config->name);
	const struct source_type *type = find_type(host, name);
	if (!type) {
		log_warning("the service asked for \"%s\", which this producer does not offer",
			    name);
		return;
	}
	size_t count = 0;
	struct source **end = &host->first;
	for (; *end; end = &(*end)->next)
		count++;
	if (count == MAX_SOURCES) {
		log_warning("%s is not set up: %d data sources are running", type->name,
			    MAX_SOURCES);
		return;
	}

	struct source *source = xmalloc(sizeof(*source));
	*source = (struct source){
		.type = type,
		.host = host,
		.config = message_clone(config),
		.state = xcalloc(1, type->state_size),
		.shared_state = find_shared_state(host, type->shared_state_type),
		.id = id,
		.writer = producer_port_open_writer(host->port, config),
	};
	source->sink = trace_writer_sink(source->writer);
	*end = source;
	if (type->setup)
		type->setup(source);
}

void sources_start(struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
	if (!source || source->started)
		return;
	source->started = true;
	source->type->start(source);
}

void sources_flush(struct source_host *host, const uint64_t *ids, size_t count)
{
	FOR_EACH(id, ids, count) {
		struct source *source = find_source(host, *id);
		if (source && source->started && source->type->flush)
			source->type->flush(source);
	}
	// The writers come second, since flushing one source can make its observers write packets.
	FOR_EACH(id, ids, count) {
		struct source *source = find_source(host, *id);
		if (source)
			trace_writer_flush(source->writer);
	}
}

void sources_clear(struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
	if (source && source->started && source->type->clear)
		source->type->clear(source);
}

void sources_stop(struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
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
		memory_release(); // an idle producer should be small
}

void sources_stop_all(struct source_host *host)
{
	// Observers stop last, so that they get the metadata of the other sources' final events.
	FOR_EACH_LINKED(source, host->first)
		if (!source->type->observe)
			sources_stop(host, source->id);
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a source is unlinked before it is freed
	FOR_EACH_LINKED(source, host->first)
		sources_stop(host, source->id);
}

void sources_mark_interrupted(struct source_host *host)
{
	if (!host->first)
		return;
	map_clear(&host->interrupted_sessions);
	FOR_EACH_LINKED(source, host->first)
		map_set(&host->interrupted_sessions, source->config->tracing_session_id, true);
}
