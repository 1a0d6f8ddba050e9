#include "service/instances.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "service/commands.h"
#include "service/events.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	// Of one producer in one session, so that a flush command that lists them fits in a frame.
	MAX_INSTANCES = 4096,
	// So that a session's statistics fit in a frame.
	MAX_CHECKPOINT_BYTES = 16 << 10,
	MAX_STATES_BYTES = 40 << 10,
};

bool instance_is_running(const struct instance *instance)
{
	return instance->state == INSTANCE_STARTING || instance->state == INSTANCE_STARTED;
}

bool instance_has_flag(const struct instance *instance, uint32_t field)
{
	return wire_get_uint(span_of(&instance->data_source->descriptor), field);
}

bool instances_all_are(const struct session *session, enum instance_state state)
{
	FOR_EACH_LINKED(instance, session->instances)
		if (instance->state != state)
			return false;
	return true;
}

bool instances_trusted_are(const struct session *session, enum instance_state state)
{
	FOR_EACH_LINKED(instance, session->instances)
		if (instance->producer->is_trusted && instance->state != state)
			return false;
	return true;
}

static void set_state(struct instance *instance, enum instance_state state)
{
	instance->state = state;
	events_send_instance(instance);
}

static void start(struct instance *instance)
{
	commands_start(instance);
	bool will_notify = instance_has_flag(instance, DATA_SOURCE_DESCRIPTOR_WILL_NOTIFY_ON_START);
	set_state(instance, will_notify ? INSTANCE_STARTING : INSTANCE_STARTED);
}

static void stop(struct instance *instance)
{
	if (instance->state >= INSTANCE_STOPPING)
		return;
	commands_stop(instance);
	bool will_notify = instance_has_flag(instance, DATA_SOURCE_DESCRIPTOR_WILL_NOTIFY_ON_STOP);
	set_state(instance, will_notify ? INSTANCE_STOPPING : INSTANCE_STOPPED);
}

// Does nothing if the session has this instance already.
static void add_instance(struct session *session, struct producer_link *producer,
			 const struct registered_data_source *data_source,
			 const struct source_entry *entry)
{
	size_t count = 0;
	struct instance **end = &session->instances;
	for (; *end; end = &(*end)->next) {
		if ((*end)->data_source == data_source && (*end)->entry == entry)
			return;
		if ((*end)->producer == producer)
			count++;
	}
	struct failure err;
	int result;
	if (count == MAX_INSTANCES)
		result = refuse(&err, "it has %d in this session", MAX_INSTANCES);
	else
		result = commands_setup_tracing(producer, session, &err);
	if (result < 0) {
		log_peer_warning("%s of \"%s\" is not set up: %s", data_source->name,
				 producer->name, err.message);
		return;
	}
	struct instance *instance = xmalloc(sizeof(*instance));
	*end = instance;
	*instance = (struct instance){ .id = ++session->service->last_instance_id,
				       .session = session,
				       .producer = producer,
				       .data_source = data_source,
				       .entry = entry };
	struct session_buffer *buffer = &session->buffers[entry->buffer];
	map_set(&producer->buffers, buffer->id, (uintptr_t)buffer);
	commands_setup(instance);
	set_state(instance, INSTANCE_CONFIGURED);
	if (session->state == SESSION_STARTED)
		start(instance);
}

static bool is_ours(const struct producer_link *producer)
{
	return producer->is_trusted && text_after(or_empty(producer->sdk_version), "traceferry ");
}

// Our producer has the name of upstream's, and may run beside it. A data source that both offer
// goes to ours, unless upstream's records it already. True if this producer is the one that yields.
static bool yields_to_other_producer(const struct session *session,
				     const struct source_entry *entry,
				     const struct producer_link *producer)
{
	FOR_EACH_LINKED(instance, session->instances)
		if (instance->entry == entry && instance->producer->is_trusted &&
		    is_ours(instance->producer) != is_ours(producer) &&
		    text_equal(instance->producer->name, producer->name))
			return true;
	if (is_ours(producer))
		return false;
	FOR_EACH_LINKED(other, session->service->producers) {
		if (!is_ours(other) || !text_equal(other->name, producer->name))
			continue;
		FOR_EACH_LINKED(data_source, other->data_sources)
			if (text_equal(data_source->name, entry->name))
				return true;
	}
	return false;
}

static void match_entry(struct session *session, size_t index, struct producer_link *producer,
			const struct registered_data_source *data_source)
{
	const struct source_entry *entry = &session->config.sources[index];
	// ChangeTraceConfig replaces an entry's filter on producer names, and nothing else.
	const struct source_entry *filter =
		session->changed_config ? &session->changed_config->sources[index] : entry;
	if (text_equal(data_source->name, entry->name) &&
	    source_entry_wants(filter, producer->name) &&
	    !yields_to_other_producer(session, entry, producer))
		add_instance(session, producer, data_source, entry);
}

void instances_match(struct session *session, struct producer_link *producer,
		     const struct registered_data_source *only)
{
	if (session->state > SESSION_STARTED || !producer->commands.is_open)
		return;
	if (session->service->lockdown && producer->peer->uid != geteuid())
		return;
	for (size_t i = 0; i < session->config.source_count; i++) {
		if (only) {
			match_entry(session, i, producer, only);
		} else {
			FOR_EACH_LINKED(data_source, producer->data_sources)
				match_entry(session, i, producer, data_source);
		}
	}
}

void instances_match_all(struct session *session)
{
	FOR_EACH_LINKED(producer, session->service->producers)
		instances_match(session, producer, NULL);
}

void instances_start(struct session *session)
{
	FOR_EACH_LINKED(instance, session->instances)
		start(instance);
}

void instances_stop(struct session *session)
{
	FOR_EACH_LINKED(instance, session->instances)
		stop(instance);
}

static bool can_clear(const struct instance *instance)
{
	return instance_is_running(instance) &&
	       instance_has_flag(instance, DATA_SOURCE_DESCRIPTOR_HANDLES_INCREMENTAL_STATE_CLEAR);
}

void instances_clear_state(struct session *session)
{
	FOR_EACH_LINKED(producer, session->service->producers)
		commands_clear(producer, session, can_clear);
}

static void free_instance(struct instance *instance)
{
	buffer_deinit(&instance->checkpoint);
	free(instance);
}

void instances_remove(struct session *session, const struct registered_data_source *data_source)
{
	FOR_EACH_LINKED(instance, session->instances) {
		if (instance->data_source != data_source)
			continue;
		stop(instance);
		if (instance->state != INSTANCE_STOPPED)
			set_state(instance, INSTANCE_STOPPED);
		UNLINK(session->instances, instance);
		free_instance(instance);
	}
}

void instances_free(struct session *session)
{
	FOR_EACH_LINKED(instance, session->instances)
		free_instance(instance);
	session->instances = NULL;
}

struct session *instances_confirm(struct producer_link *producer, uint64_t id,
				  enum instance_state state)
{
	enum instance_state awaited =
		state == INSTANCE_STARTED ? INSTANCE_STARTING : INSTANCE_STOPPING;
	FOR_EACH_LINKED(session, producer->service->sessions) {
		FOR_EACH_LINKED(instance, session->instances) {
			if (instance->id == id && instance->producer == producer &&
			    instance->state == awaited) {
				set_state(instance, state);
				return session;
			}
		}
	}
	return NULL;
}

void instances_keep_checkpoint(const struct producer_link *producer, uint64_t id,
			       struct span checkpoint)
{
	if (!producer->is_trusted || checkpoint.size > MAX_CHECKPOINT_BYTES)
		return;
	FOR_EACH_LINKED(session, producer->service->sessions) {
		FOR_EACH_LINKED(instance, session->instances) {
			if (instance->id != id || instance->producer != producer)
				continue;
			instance->checkpoint.size = 0;
			buffer_append(&instance->checkpoint, checkpoint.data, checkpoint.size);
			instance->is_late = false;
		}
	}
}

void instances_write_states(const struct session *session, struct buffer *out)
{
	size_t end = out->size + MAX_STATES_BYTES;
	FOR_EACH_LINKED(instance, session->instances) {
		bool is_full = out->size >= end;
		size_t begun = wire_begin(out, TRACE_STATS_SOURCE);
		wire_string(out, SOURCE_STATE_NAME,
			    is_full ? "each further source" : instance->data_source->name);
		if (instance->checkpoint.size && !is_full)
			wire_span(out, SOURCE_STATE_CHECKPOINT, span_of(&instance->checkpoint));
		if (instance->is_late)
			wire_uint(out, SOURCE_STATE_IS_LATE, true);
		wire_end(out, begun);
		if (is_full)
			return;
	}
}
