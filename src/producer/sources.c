#include "producer/sources.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/worker.h"
#include "ipc/producer_port.h"
#include "producer/source_account.h"
#include "wire/message.h"

enum {
	MAX_SOURCES = 256,
	// Of Perfetto's FlushFlags.
	FLUSH_REASON_MASK = 0xf,
	FLUSH_REASON_CLONE = 3,
};

struct shared_state {
	const struct shared_state_type *type;
	void *state;
};

struct pending_flush {
	uint64_t request_id;
	uint64_t *ids;
	size_t count;
	bool has_begun, is_for_clone, announces_next;
};

static void advance(struct source_host *host);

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
	*host = (struct source_host){
		.loop = loop, .settings = *settings, .types = types, .advance = advance
	};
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
	free(host->flushes);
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

static struct source *create_source(struct source_host *host, const struct source_type *type,
				    const Pb__DataSourceConfig *config)
{
	struct source *source = xmalloc(sizeof(*source));
	*source = (struct source){
		.type = type,
		.host = host,
		.config = message_clone(config),
		.state = xcalloc(1, type->state_size),
		.shared_state = find_shared_state(host, type->shared_state_type),
	};
	return source;
}

static void free_source(struct source *source)
{
	priority_boost_end(&source->boost);
	message_free(source->config);
	outcomes_deinit(&source->outcomes);
	buffer_deinit(&source->packet);
	buffer_deinit(&source->last_checkpoint);
	free(source->state);
	free(source);
}

static void run_setup(void *context)
{
	struct source *source = context;
	if (source->type->setup)
		source->type->setup(source);
}

static void run_release(void *context)
{
	struct source *source = context;
	if (source->type->release)
		source->type->release(source);
}

static void on_job_done(void *context)
{
	struct source *source = context;
	worker_destroy(TAKE_PTR(source->worker));
	advance(source->host);
}

// Runs the setup or the release: as a job if the type has a `release`, and otherwise at once.
static void run_step(struct source *source, void (*step)(void *context))
{
	if (!source->type->release) {
		step(source);
		return;
	}
	source->worker = worker_create(source->host->loop);
	worker_post(source->worker, step, on_job_done, source);
}

static bool session_is_set_up(const struct source *source)
{
	FOR_EACH_LINKED(other, source->host->first)
		if (other->worker && !other->wants_stop && source_shares_session(other, source))
			return false;
	return true;
}

static void start(struct source *source)
{
	source->started = true;
	source_account_begin(source);
	source->type->start(source);
	source_account_report(source, false);
	if (!source->host->settings.leaves_log_to_consumer)
		outcomes_log(&source->outcomes, NULL);
	producer_port_confirm_start(source->host->port, source->id);
}

static void stop(struct source *source)
{
	if (source->type->stop)
		source->type->stop(source);
	source->has_stopped = true;
	if (source->started) {
		source_account_report(source, true);
		if (!source->host->settings.leaves_log_to_consumer)
			source_account_log(source);
	}
	trace_writer_destroy(TAKE_PTR(source->writer));
	source->sink = NULL;
	run_step(source, run_release);
}

// The stop is confirmed last, so that whoever ended the session finds the system as it was.
static void remove_source(struct source *source)
{
	struct source_host *host = source->host;
	producer_port_confirm_stop(host->port, source->id);
	UNLINK(host->first, source);
	free_source(source);
	if (!host->first)
		memory_release(); // an idle producer should be small
}

static struct source *find_running(const struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
	return source && source->started && !source->has_stopped ? source : NULL;
}

static void begin_drain(struct source *source, bool is_last)
{
	if (!source->type->drain || source->is_draining || source->has_last_drain)
		return;
	source->has_last_drain = is_last;
	source->is_draining = source->type->drain(source, is_last);
}

// Drains the flush's sources, then flushes them and confirms. Returns false while one is still
// draining, and is then called again.
static bool try_flush(struct source_host *host, struct pending_flush *flush)
{
	bool is_ready = true;
	FOR_EACH(id, flush->ids, flush->count) {
		struct source *source = find_running(host, *id);
		if (source && !flush->has_begun) {
			source->is_flushed_for_clone = flush->is_for_clone;
			begin_drain(source, false);
		}
		is_ready &= !source || !source->is_draining;
	}
	flush->has_begun = true;
	if (!is_ready)
		return false;
	FOR_EACH(id, flush->ids, flush->count) {
		struct source *source = find_running(host, *id);
		if (source && source->type->flush)
			source->type->flush(source);
	}
	// The writers come second, since flushing one source can make its observers write packets.
	FOR_EACH(id, flush->ids, flush->count) {
		struct source *source = find_running(host, *id);
		if (source) {
			source_account_report(source, false);
			trace_writer_flush(source->writer);
		}
		if (source && flush->announces_next)
			trace_writer_commit_next(source->writer);
	}
	producer_port_confirm_flush(host->port, flush->request_id);
	return true;
}

// To the service, confirming a flush also confirms all earlier ones. So they end in order.
static void advance_flushes(struct source_host *host)
{
	while (host->flush_count && try_flush(host, host->flushes)) {
		free(host->flushes->ids);
		memmove(host->flushes, host->flushes + 1,
			--host->flush_count * sizeof(*host->flushes));
	}
}

// True if the stop of `source` has to wait for another source of its session.
static bool stops_after(const struct source *source, const struct source *other)
{
	if (other->uses_probes && !source->uses_probes)
		return true;
	// Observers stop last, so that they get the metadata of the other sources' final events.
	// A service stops all sources of a session, but the other's command may still be on its
	// way.
	return source->type->observe && !other->type->observe && !other->has_stopped;
}

static bool may_stop(const struct source *source)
{
	if (!source->wants_stop || source->has_stopped || source->worker || source->is_draining)
		return false;
	FOR_EACH_LINKED(other, source->host->first)
		if (source_shares_session(other, source) && stops_after(source, other))
			return false;
	return true;
}

// True if it has stopped or removed a source, which others may have been waiting for.
static bool advance_sources(struct source_host *host)
{
	bool has_advanced = false;
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): remove_source unlinks it through source->host
	FOR_EACH_LINKED(source, host->first) {
		if (source->worker)
			continue;
		if (source->wants_stop && source->started)
			begin_drain(source, true);
		if (may_stop(source)) {
			stop(source);
			has_advanced = true;
		} else if (source->wants_start && !source->started && !source->wants_stop &&
			   session_is_set_up(source)) {
			start(source);
		}
		if (source->has_stopped && !source->worker) {
			remove_source(source);
			has_advanced = true;
		}
	}
	return has_advanced;
}

// Takes each source as far towards what the service wants as is possible now.
static void advance(struct source_host *host)
{
	do
		advance_flushes(host);
	while (advance_sources(host));
	if (!host->first && host->on_all_stopped) {
		void (*on_all_stopped)(void *context) = host->on_all_stopped;
		host->on_all_stopped = NULL;
		on_all_stopped(host->context);
	}
}

void sources_setup(struct source_host *host, uint64_t id, const Pb__DataSourceConfig *config)
{
	if (find_source(host, id) || host->on_all_stopped)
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

	struct source *source = create_source(host, type, config);
	source->id = id;
	source->writer = producer_port_open_writer(host->port, config);
	source->sink = trace_writer_sink(source->writer);
	source->was_interrupted = map_get(&host->interrupted_sessions, config->tracing_session_id);
	*end = source;
	struct failure err;
	if (priority_boost_begin(&source->boost, config->priority_boost, &err) < 0)
		outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED, "priority_boost",
			     "%s", err.message);
	run_step(source, run_setup);
}

void sources_try(struct source_host *host, const Pb__DataSourceConfig *config,
		 struct outcomes *outcomes)
{
	const struct source_type *type = find_type(host, or_empty(config->name));
	if (!type)
		return;
	struct source *source = create_source(host, type, config);
	run_setup(source);
	if (type->stop)
		type->stop(source);
	run_release(source);
	outcomes_add_all(outcomes, &source->outcomes);
	free_source(source);
}

void sources_start(struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
	if (!source) {
		producer_port_confirm_start(host->port, id);
		return;
	}
	source->wants_start = true;
	advance(host);
}

void sources_flush(struct source_host *host, const Pb__GetAsyncCommandResponse__Flush *command)
{
	struct pending_flush *flush = APPEND(host->flushes, host->flush_count);
	flush->request_id = command->request_id;
	flush->is_for_clone = (command->flags & FLUSH_REASON_MASK) == FLUSH_REASON_CLONE;
	flush->announces_next = command->flags & GET_ASYNC_COMMAND_RESPONSE_FLUSH_ANNOUNCES_NEXT;
	FOR_EACH(id, command->data_source_ids, command->n_data_source_ids)
		*APPEND(flush->ids, flush->count) = *id;
	advance(host);
}

void sources_clear(struct source_host *host, uint64_t id)
{
	struct source *source = find_running(host, id);
	if (source && source->type->clear)
		source->type->clear(source);
}

static void want_stop(struct source *source)
{
	if (source->worker && !source->wants_stop)
		worker_cancel(source->worker); // the rest of the setup is of no use
	source->wants_stop = true;
}

void sources_stop(struct source_host *host, uint64_t id)
{
	struct source *source = find_source(host, id);
	if (!source) {
		producer_port_confirm_stop(host->port, id);
		return;
	}
	want_stop(source);
	advance(host);
}

void sources_stop_all(struct source_host *host, void (*on_all_stopped)(void *context),
		      void *context)
{
	host->on_all_stopped = on_all_stopped;
	host->context = context;
	FOR_EACH_LINKED(source, host->first) {
		source->ends_early |= !source->wants_stop;
		want_stop(source);
	}
	advance(host);
}

void sources_mark_interrupted(struct source_host *host)
{
	if (!host->first)
		return;
	map_clear(&host->interrupted_sessions);
	FOR_EACH_LINKED(source, host->first)
		map_set(&host->interrupted_sessions, source->config->tracing_session_id, true);
}
