// InitializeConnection is decoded by protobuf-c, whose tables for it our producer needs anyway. The
// other requests are read in place with wire/reader.h: CommitData is on the hot path, descriptors
// are passed on as bytes, and the rest have one or two fields.
#include "service/producer_calls.h"

#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "producer_port.pb-c.h"
#include "service/commits.h"
#include "service/data_sources.h"
#include "service/flush.h"
#include "service/instances.h"
#include "service/session.h"
#include "service/triggers.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_PRODUCERS = 1024,
	MAX_PRODUCERS_PER_USER = 256,
	MAX_NAME = 256,
	MAX_TRIGGERS_PER_CALL = 64,
	MAX_CAUSE_BYTES = 4 << 10,
};

// Sends an empty reply. Before InitializeConnection, refuses the call instead and returns false.
static bool acknowledge(struct producer_link *producer, struct pending_reply pending_reply)
{
	if (producer->name)
		peer_reply(producer->peer, &pending_reply, NO_BYTES);
	else
		peer_refuse(producer->peer, &pending_reply);
	return producer->name != NULL;
}

// Memory can be sealed since Linux 3.17. Without seals a producer could shrink the shared memory,
// which would end the service with SIGBUS.
static bool can_seal_memory(void)
{
	AUTO_CLOSE int fd = memfd_create("traceferry", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	return fd >= 0 || errno != ENOSYS;
}

static void initialize_connection(void *state, struct span arguments,
				  struct pending_reply pending_reply)
{
	struct producer_link *producer = state;
	AUTO_CLOSE int fd = channel_take_fd(producer->peer->channel);
	AUTO_MESSAGE Pb__InitializeConnectionRequest *request =
		pb__initialize_connection_request__unpack(NULL, arguments.size, arguments.data);
	if (producer->name || !request) {
		peer_refuse(producer->peer, &pending_reply);
		return;
	}
	producer->name = xstrndup(or_empty(request->producer_name), MAX_NAME);
	producer->sdk_version = xstrndup(or_empty(request->sdk_version), MAX_NAME);
	producer->size_hint = request->shared_memory_size_hint_bytes;
	producer->page_size_hint = request->shared_memory_page_size_hint_bytes;
	producer->wants_scraping = (int)request->smb_scraping_mode ==
				   INITIALIZE_CONNECTION_REQUEST_SMB_SCRAPING_ENABLED;

	struct failure err;
	size_t page_size = (size_t)MIN(producer->page_size_hint, SMB_MAX_SIZE);
	if (request->producer_provided_shmem && smb_adopt(&producer->smb, fd, page_size, &err) < 0)
		log_peer_warning("\"%s\" gets new shared memory: %s", producer->name, err.message);

	producer->emulates_shmem = producer->peer->is_remote || !can_seal_memory();

	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_uint(&reply, INITIALIZE_CONNECTION_RESPONSE_USING_SHMEM_PROVIDED_BY_PRODUCER,
		  producer->smb.base != NULL);
	wire_uint(&reply, INITIALIZE_CONNECTION_RESPONSE_DIRECT_SMB_PATCHING_SUPPORTED, true);
	wire_uint(&reply, INITIALIZE_CONNECTION_RESPONSE_USE_SHMEM_EMULATION,
		  producer->emulates_shmem);
	wire_uint(&reply, INITIALIZE_CONNECTION_RESPONSE_KEEPS_CHECKPOINTS, true);
	peer_reply(producer->peer, &pending_reply, span_of(&reply));
}

// RegisterDataSource and UpdateDataSource have requests of the same form.
static void change_data_source(struct producer_link *producer, struct span arguments,
			       struct pending_reply pending_reply,
			       int (*change)(struct producer_link *, struct span, struct failure *))
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	struct failure err;
	if (!producer->name) {
		peer_refuse(producer->peer, &pending_reply);
		return;
	}
	struct span descriptor =
		wire_get_bytes(arguments, REGISTER_DATA_SOURCE_REQUEST_DATA_SOURCE_DESCRIPTOR);
	if (change(producer, descriptor, &err) < 0) {
		log_peer_warning("refused a data source of \"%s\": %s", producer->name,
				 err.message);
		wire_string(&reply, REGISTER_DATA_SOURCE_RESPONSE_ERROR, err.message);
	}
	peer_reply(producer->peer, &pending_reply, span_of(&reply));
}

static void register_data_source(void *state, struct span arguments,
				 struct pending_reply pending_reply)
{
	change_data_source(state, arguments, pending_reply, data_sources_register);
}

static void update_data_source(void *state, struct span arguments,
			       struct pending_reply pending_reply)
{
	change_data_source(state, arguments, pending_reply, data_sources_update);
}

static void unregister_data_source(void *state, struct span arguments,
				   struct pending_reply pending_reply)
{
	AUTO_FREE char *name =
		wire_get_string(arguments, UNREGISTER_DATA_SOURCE_REQUEST_DATA_SOURCE_NAME);
	data_sources_unregister(state, name);
	acknowledge(state, pending_reply);
}

// The reply tells the producer that its chunks are free again, so it comes last.
static void commit_data(void *state, struct span arguments, struct pending_reply pending_reply)
{
	commits_apply(state, arguments);
	struct span checkpoint = wire_get_bytes(arguments, COMMIT_DATA_REQUEST_CHECKPOINT);
	if (checkpoint.data)
		instances_keep_checkpoint(
			state,
			wire_get_uint(arguments, COMMIT_DATA_REQUEST_CHECKPOINT_DATA_SOURCE_ID),
			checkpoint);
	uint64_t flush_id = wire_get_uint(arguments, COMMIT_DATA_REQUEST_FLUSH_REQUEST_ID);
	if (flush_id)
		flush_acknowledge(state, flush_id);
	acknowledge(state, pending_reply);
}

static void get_async_command(void *state, struct span arguments,
			      struct pending_reply pending_reply)
{
	(void)arguments;
	struct producer_link *producer = state;
	if (!producer->name || producer->commands.is_open) {
		peer_refuse(producer->peer, &pending_reply);
		return;
	}
	producer->commands = pending_reply;
	FOR_EACH_LINKED(session, producer->service->sessions)
		instances_match(session, producer, NULL);
}

static void register_trace_writer(void *state, struct span arguments,
				  struct pending_reply pending_reply)
{
	struct producer_link *producer = state;
	uint64_t writer_id =
		wire_get_uint(arguments, REGISTER_TRACE_WRITER_REQUEST_TRACE_WRITER_ID);
	uint64_t buffer_id = wire_get_uint(arguments, REGISTER_TRACE_WRITER_REQUEST_TARGET_BUFFER);
	if (!acknowledge(producer, pending_reply))
		return;
	bool is_valid = writer_id && writer_id <= SMB_MAX_WRITER_ID && buffer_id;
	if (is_valid && producer->writers.count < TRACE_BUFFER_MAX_WRITERS)
		map_set(&producer->writers, writer_id, buffer_id);
}

static void unregister_trace_writer(void *state, struct span arguments,
				    struct pending_reply pending_reply)
{
	struct producer_link *producer = state;
	uint64_t writer_id =
		wire_get_uint(arguments, UNREGISTER_TRACE_WRITER_REQUEST_TRACE_WRITER_ID);
	struct session_buffer *buffer =
		commits_find_buffer(producer, map_get(&producer->writers, writer_id));
	if (buffer)
		trace_buffer_close_writer(buffer->data, producer->id, (uint16_t)writer_id);
	map_remove(&producer->writers, writer_id);
	acknowledge(producer, pending_reply);
}

static void notify(struct producer_link *producer, uint64_t instance_id, enum instance_state state,
		   struct pending_reply pending_reply)
{
	if (!acknowledge(producer, pending_reply))
		return;
	struct session *session = instances_confirm(producer, instance_id, state);
	if (session)
		session_check_instances(session);
}

static void notify_started(void *state, struct span arguments, struct pending_reply pending_reply)
{
	uint64_t id = wire_get_uint(arguments, NOTIFY_DATA_SOURCE_STARTED_REQUEST_DATA_SOURCE_ID);
	notify(state, id, INSTANCE_STARTED, pending_reply);
}

static void notify_stopped(void *state, struct span arguments, struct pending_reply pending_reply)
{
	uint64_t id = wire_get_uint(arguments, NOTIFY_DATA_SOURCE_STOPPED_REQUEST_DATA_SOURCE_ID);
	notify(state, id, INSTANCE_STOPPED, pending_reply);
}

static void activate_triggers(void *state, struct span arguments,
			      struct pending_reply pending_reply)
{
	struct producer_link *producer = state;
	size_t count = 0, awaited = 0;
	FOR_EACH_FIELD(field, arguments)
		count++;
	if (!producer->name || count > MAX_TRIGGERS_PER_CALL) {
		peer_refuse(producer->peer, &pending_reply);
		return;
	}
	struct activation activation = {
		wire_get_uint(arguments, ACTIVATE_TRIGGERS_REQUEST_KERNEL_EVENT_SESSION_ID),
		wire_get_uint(arguments, ACTIVATE_TRIGGERS_REQUEST_IS_FOR_THAT_SESSION),
		wire_get_bytes(arguments, ACTIVATE_TRIGGERS_REQUEST_CAUSE),
	};
	if (!producer->is_trusted || activation.cause.size > MAX_CAUSE_BYTES)
		activation.cause = NO_BYTES;
	FOR_EACH_NUMBERED(field, arguments, ACTIVATE_TRIGGERS_REQUEST_TRIGGER_NAMES) {
		AUTO_FREE char *name = span_to_text(field->bytes);
		awaited += triggers_activate(producer, name, &activation);
	}
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_uint(&reply, ACTIVATE_TRIGGERS_RESPONSE_AWAITED_COUNT, awaited);
	peer_reply(producer->peer, &pending_reply, span_of(&reply));
}

// Calls are handled in order, so the reply shows that all earlier ones have been.
static void sync_calls(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	acknowledge(state, pending_reply);
}

static bool is_trusted(const struct service *service, const struct peer *peer)
{
	const struct numbers *users = &service->settings.trusted_users;
	FOR_EACH(user, users->items, users->count)
		if (*user == peer->uid)
			return true;
	return peer_is_trusted(peer);
}

static void *on_connect(void *context, struct peer *peer)
{
	struct service *service = context;
	struct producer_link *producer = xmalloc(sizeof(*producer));
	*producer = (struct producer_link){ .service = service,
					    .peer = peer,
					    .is_trusted = is_trusted(service, peer),
					    .id = ++service->last_producer_id };
	struct producer_link **end = &service->producers;
	while (*end)
		end = &(*end)->next;
	*end = producer;
	return producer;
}

static void on_disconnect(void *state)
{
	struct producer_link *producer = state;
	commits_scrape_producer(producer);
	producer->commands.is_open = false; // so that no stop command is sent
	data_sources_unregister(producer, NULL);
	flush_acknowledge(producer, UINT64_MAX); // no flush need wait for this producer any longer
	FOR_EACH(slot, producer->buffers.slots, producer->buffers.capacity)
		if (slot->value)
			trace_buffer_close_producer(commits_find_buffer(producer, slot->key)->data,
						    producer->id);

	UNLINK(producer->service->producers, producer);
	smb_deinit(&producer->smb);
	map_deinit(&producer->writers);
	map_deinit(&producer->buffers);
	free(producer->name);
	free(producer->sdk_version);
	free(producer);
}

// In upstream's order, for clients that assume its ids.
static const struct port_method methods[] = {
	{ "InitializeConnection", initialize_connection },
	{ "RegisterDataSource", register_data_source },
	{ "UnregisterDataSource", unregister_data_source },
	{ "CommitData", commit_data },
	{ "GetAsyncCommand", get_async_command },
	{ "RegisterTraceWriter", register_trace_writer },
	{ "UnregisterTraceWriter", unregister_trace_writer },
	{ "NotifyDataSourceStarted", notify_started },
	{ "NotifyDataSourceStopped", notify_stopped },
	{ "ActivateTriggers", activate_triggers },
	{ "Sync", sync_calls },
	{ "UpdateDataSource", update_data_source },
};

const struct port producer_calls = {
	.name = "ProducerPort",
	.methods = methods,
	.method_count = ARRAY_SIZE(methods),
	.max_peers = MAX_PRODUCERS,
	.max_peers_per_user = MAX_PRODUCERS_PER_USER,
	.on_connect = on_connect,
	.on_disconnect = on_disconnect,
};
