#include "ipc/producer_port.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/message.h"
#include "wire/reader.h"

enum {
	// The shared memory that we ask for.
	SIZE_HINT = 2 << 20,
	PAGE_SIZE_HINT = 32 << 10,
	// The memory that takes its place where the service cannot share any.
	PRIVATE_SIZE = 1 << 20,
	// The wait for the backlog at the end.
	CLOSE_PAUSES = 100,
	CLOSE_PAUSE_US = 10000,
};

struct producer_port {
	uv_loop_t *loop;
	struct producer_handler handler;
	const char *name;
	struct client *client;
	struct trace_writers writers;
	bool emulates_shmem, keeps_checkpoints;
	unsigned unanswered_flushes;
	struct failure cause; // holds the reason for an abort, which the channel borrows
};

static void abort_port(struct producer_port *port, const char *reason)
{
	channel_abort(client_channel(port->client), reason);
}

static void set_up_memory(struct producer_port *port, size_t page_size)
{
	AUTO_CLOSE int fd = channel_take_fd(client_channel(port->client));
	if (port->writers.pool)
		return;
	struct smb smb;
	int result;
	if (port->emulates_shmem)
		result = smb_allocate(&smb, PRIVATE_SIZE, page_size, &port->cause);
	else
		result = smb_map(&smb, fd, page_size, &port->cause);
	if (result < 0)
		abort_port(port, port->cause.message);
	else
		port->writers.pool =
			chunk_pool_create(port->loop, port->client, smb, port->emulates_shmem);
}

static void set_up(struct producer_port *port, uint64_t id, ProtobufCBinaryData bytes)
{
	AUTO_MESSAGE Pb__DataSourceConfig *config =
		pb__data_source_config__unpack(NULL, bytes.len, bytes.data);
	if (!port->writers.pool)
		abort_port(port, "the service asked for data before it sent shared memory");
	else if (!config)
		log_error("a data source records nothing: its config is malformed");
	else
		port->handler.on_setup(port->handler.context, id, config);
}

void producer_port_confirm_start(struct producer_port *port, uint64_t id)
{
	Pb__NotifyDataSourceStartedRequest request = PB__NOTIFY_DATA_SOURCE_STARTED_REQUEST__INIT;
	PB_SET(&request, data_source_id, id);
	client_call(port->client, "NotifyDataSourceStarted", &request, NULL);
}

void producer_port_confirm_stop(struct producer_port *port, uint64_t id)
{
	Pb__NotifyDataSourceStoppedRequest request = PB__NOTIFY_DATA_SOURCE_STOPPED_REQUEST__INIT;
	PB_SET(&request, data_source_id, id);
	client_call(port->client, "NotifyDataSourceStopped", &request, NULL);
}

bool producer_port_report(struct producer_port *port, uint64_t id, struct span checkpoint)
{
	if (!port->keeps_checkpoints)
		return false;
	Pb__CommitDataRequest request = PB__COMMIT_DATA_REQUEST__INIT;
	PB_SET(&request, checkpoint_data_source_id, id);
	PB_SET(&request, checkpoint, message_bytes(checkpoint));
	return client_call(port->client, "CommitData", &request, NULL);
}

static void start(struct producer_port *port, uint64_t id, ProtobufCBinaryData config)
{
	set_up(port, id, config);
	port->handler.on_start(port->handler.context, id);
}

static void on_flush_answered(void *context, const struct reply *reply)
{
	(void)reply;
	struct producer_port *port = context;
	port->unanswered_flushes--;
}

bool producer_port_awaits_clone(const struct producer_port *port)
{
	return port && port->unanswered_flushes;
}

void producer_port_confirm_flush(struct producer_port *port, uint64_t request_id)
{
	if (port->writers.pool)
		chunk_pool_commit(port->writers.pool);
	// A flush is acknowledged by a commit that carries its id.
	Pb__CommitDataRequest request = PB__COMMIT_DATA_REQUEST__INIT;
	PB_SET(&request, flush_request_id, request_id);
	port->unanswered_flushes +=
		client_call(port->client, "CommitData", &request, on_flush_answered);
}

static void run_command(struct producer_port *port, const Pb__GetAsyncCommandResponse *command)
{
	const Pb__GetAsyncCommandResponse__SetupDataSource *setup = command->setup_data_source;
	const Pb__GetAsyncCommandResponse__ClearIncrementalState *clear =
		command->clear_incremental_state;
	if (command->setup_tracing)
		set_up_memory(port,
			      (size_t)command->setup_tracing->shared_buffer_page_size_kb * 1024);
	else if (setup)
		set_up(port, setup->new_instance_id, setup->config);
	else if (command->start_data_source)
		start(port, command->start_data_source->new_instance_id,
		      command->start_data_source->config);
	else if (command->stop_data_source)
		port->handler.on_stop(port->handler.context,
				      command->stop_data_source->instance_id);
	else if (command->flush)
		port->handler.on_flush(port->handler.context, command->flush);
	else if (clear)
		FOR_EACH(id, clear->data_source_ids, clear->n_data_source_ids)
			port->handler.on_clear(port->handler.context, *id);
}

static void on_command(void *context, const struct reply *reply)
{
	struct producer_port *port = context;
	AUTO_MESSAGE Pb__GetAsyncCommandResponse *command = pb__get_async_command_response__unpack(
		NULL, reply->message.size, reply->message.data);
	if (!command)
		abort_port(port, "the service sent a malformed command");
	else if (reply->success)
		run_command(port, command);
	if (!reply->success || !reply->has_more)
		abort_port(port, "the service ended the stream of commands");
}

static void on_initialized(void *context, const struct reply *reply)
{
	struct producer_port *port = context;
	AUTO_MESSAGE Pb__InitializeConnectionResponse *response =
		pb__initialize_connection_response__unpack(NULL, reply->message.size,
							   reply->message.data);
	if (!reply->success || !response) {
		abort_port(port, "the service refused the connection");
		return;
	}
	port->emulates_shmem = response->use_shmem_emulation;
	port->keeps_checkpoints = response->keeps_checkpoints;
}

static void on_synced(void *context, const struct reply *reply)
{
	struct producer_port *port = context;
	if (reply->success)
		port->handler.on_ready(port->handler.context);
}

static void on_bound(void *context)
{
	struct producer_port *port = context;
	Pb__InitializeConnectionRequest request = PB__INITIALIZE_CONNECTION_REQUEST__INIT;
	request.producer_name = (char *)port->name;
	request.sdk_version = "traceferry " TRACEFERRY_VERSION;
	PB_SET(&request, shared_memory_size_hint_bytes, SIZE_HINT);
	PB_SET(&request, shared_memory_page_size_hint_bytes, PAGE_SIZE_HINT);
	PB_SET(&request, smb_scraping_mode,
	       PB__INITIALIZE_CONNECTION_REQUEST__PRODUCER_SMBSCRAPING_MODE__SMB_SCRAPING_DISABLED);
	// Open the stream of commands before on_connected registers anything: if a session is
	// running, the service sends commands at once.
	if (!client_call(port->client, "InitializeConnection", &request, on_initialized) ||
	    !client_call(port->client, "GetAsyncCommand", NULL, on_command)) {
		abort_port(port, "the service lacks the calls of a producer");
		return;
	}
	port->handler.on_connected(port->handler.context);
	if (!client_call(port->client, "Sync", NULL, on_synced))
		port->handler.on_ready(port->handler.context); // an old service has no Sync
}

static void on_closed(void *context, const char *reason)
{
	struct producer_port *port = context;
	port->handler.on_closed(port->handler.context, reason);
}

int producer_port_create(struct producer_port **out, uv_loop_t *loop, int fd,
			 const char *producer_name, const struct producer_handler *handler,
			 struct failure *err)
{
	AUTO_FREE struct producer_port *port = xmalloc(sizeof(*port));
	*port = (struct producer_port){ .loop = loop, .handler = *handler, .name = producer_name };
	int result = client_create(&port->client, loop, fd, "ProducerPort",
				   (struct client_handler){ on_bound, on_closed, port }, err);
	if (result < 0)
		return result;
	port->writers.client = port->client;
	*out = TAKE_PTR(port);
	return 0;
}

void producer_port_destroy(struct producer_port *port)
{
	if (!port)
		return;
	struct channel *channel = client_channel(port->client);
	for (int i = 0; i < CLOSE_PAUSES && channel_backlog(channel); i++)
		if (!channel_pause(channel, CLOSE_PAUSE_US))
			break;
	chunk_pool_destroy(port->writers.pool);
	client_destroy(port->client);
	free(port);
}

static void on_registered(void *context, const struct reply *reply)
{
	(void)context;
	AUTO_FREE char *error =
		wire_get_string(reply->message, REGISTER_DATA_SOURCE_RESPONSE_ERROR);
	if (*error)
		log_warning("the service refused a data source: %s", error);
}

void producer_port_register(struct producer_port *port, const char *name, bool handles_clear,
			    struct span ftrace_descriptor)
{
	Pb__DataSourceDescriptor descriptor = PB__DATA_SOURCE_DESCRIPTOR__INIT;
	descriptor.name = (char *)name;
	PB_SET(&descriptor, will_notify_on_start, true);
	PB_SET(&descriptor, will_notify_on_stop, true);
	PB_SET(&descriptor, handles_incremental_state_clear, handles_clear);
	if (ftrace_descriptor.size)
		PB_SET(&descriptor, ftrace_descriptor, message_bytes(ftrace_descriptor));
	Pb__RegisterDataSourceRequest request = PB__REGISTER_DATA_SOURCE_REQUEST__INIT;
	request.data_source_descriptor = &descriptor;
	client_call(port->client, "RegisterDataSource", &request, on_registered);
}

void producer_port_trigger(struct producer_port *port, const char *name, uint64_t session_id,
			   bool is_for_it_alone, struct span cause)
{
	Pb__ActivateTriggersRequest request = PB__ACTIVATE_TRIGGERS_REQUEST__INIT;
	request.trigger_names = (char **)&name;
	request.n_trigger_names = 1;
	PB_SET(&request, kernel_event_session_id, session_id);
	PB_SET(&request, cause, message_bytes(cause));
	request.has_is_for_that_session = request.is_for_that_session = is_for_it_alone;
	client_call(port->client, "ActivateTriggers", &request, NULL);
}

struct trace_writer *producer_port_open_writer(struct producer_port *port,
					       const Pb__DataSourceConfig *config)
{
	bool may_wait = config->buffer_exhausted_policy !=
			PB__DATA_SOURCE_CONFIG__BUFFER_EXHAUSTED_POLICY__BUFFER_EXHAUSTED_DROP;
	return trace_writer_create(&port->writers, config->target_buffer, may_wait);
}
