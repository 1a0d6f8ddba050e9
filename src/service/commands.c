#include "service/commands.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define COMMAND(name) GET_ASYNC_COMMAND_RESPONSE_##name

// Of a producer's shared memory.
enum {
	DEFAULT_SIZE = 256 << 10,
	DEFAULT_PAGE_SIZE = 4 << 10,
	MAX_PAGE_SIZE = 32 << 10,
};

static void send_command(struct producer_link *producer, uint32_t kind, const struct buffer *body,
			 int fd)
{
	AUTO(buffer_deinit) struct buffer command = { 0 };
	wire_span(&command, kind, span_of(body));
	peer_stream(producer->peer, &producer->commands, span_of(&command), fd);
}

// The config's sizes come before the producer's hints. An invalid pair gives the defaults.
static void choose_sizes(const struct producer_link *producer, const Pb__TraceConfig *config,
			 size_t *size_out, size_t *page_size_out)
{
	uint64_t size = producer->size_hint, page_size = producer->page_size_hint;
	FOR_EACH(entry, config->producers, config->n_producers) {
		if (!text_equal(or_empty((*entry)->producer_name), producer->name))
			continue;
		if ((*entry)->shm_size_kb)
			size = (uint64_t)(*entry)->shm_size_kb * 1024;
		if ((*entry)->page_size_kb)
			page_size = (uint64_t)(*entry)->page_size_kb * 1024;
	}
	*size_out = size ? (size_t)MIN(size, SMB_MAX_SIZE) : DEFAULT_SIZE;
	*page_size_out = page_size ? (size_t)MIN(page_size, MAX_PAGE_SIZE) : DEFAULT_PAGE_SIZE;
	if (!smb_sizes_are_valid(*size_out, *page_size_out)) {
		*size_out = DEFAULT_SIZE;
		*page_size_out = DEFAULT_PAGE_SIZE;
	}
}

int commands_setup_tracing(struct producer_link *producer, const struct session *session,
			   struct failure *err)
{
	if (producer->has_setup_tracing)
		return 0;
	size_t size, page_size;
	choose_sizes(producer, session->config.message, &size, &page_size);
	AUTO_CLOSE int fd = -1;
	if (producer->smb.base) { // the producer has provided its own
		page_size = producer->smb.page_size;
	} else if (!producer->emulates_shmem) {
		fd = smb_create(&producer->smb, size, page_size, err);
		if (fd < 0)
			return fd;
	}

	AUTO(buffer_deinit) struct buffer body = { 0 };
	wire_uint(&body, COMMAND(SETUP_TRACING_SHARED_BUFFER_PAGE_SIZE_KB), page_size / 1024);
	send_command(producer, COMMAND(SETUP_TRACING), &body, fd);
	producer->has_setup_tracing = true;
	return 0;
}

// Writes the instance's DataSourceConfig: the consumer's bytes, so that fields unknown to us reach
// the producer, with the fields that only the service may set replaced.
static void write_config(const struct instance *instance, struct buffer *out)
{
	static const uint32_t ours[] = {
		DATA_SOURCE_CONFIG_TARGET_BUFFER,
		DATA_SOURCE_CONFIG_TRACE_DURATION_MS,
		DATA_SOURCE_CONFIG_TRACING_SESSION_ID,
		DATA_SOURCE_CONFIG_STOP_TIMEOUT_MS,
		DATA_SOURCE_CONFIG_ENABLE_EXTRA_GUARDRAILS,
		DATA_SOURCE_CONFIG_SESSION_INITIATOR,
		DATA_SOURCE_CONFIG_PREFER_SUSPEND_CLOCK_FOR_DURATION,
		0,
	};
	const struct session *session = instance->session;
	wire_copy_except(out, instance->entry->config, ours);
	wire_uint(out, DATA_SOURCE_CONFIG_TARGET_BUFFER,
		  session->buffers[instance->entry->buffer].id);
	// Not session->duration_ms, which a start trigger changes: a producer compares the config
	// of the start command with that of the setup.
	wire_uint(out, DATA_SOURCE_CONFIG_TRACE_DURATION_MS, session->config.message->duration_ms);
	wire_uint(out, DATA_SOURCE_CONFIG_TRACING_SESSION_ID, session->id);
	wire_uint(out, DATA_SOURCE_CONFIG_STOP_TIMEOUT_MS, session->stop_timeout_ms);
	if (session->config.message->prefer_suspend_clock_for_duration)
		wire_uint(out, DATA_SOURCE_CONFIG_PREFER_SUSPEND_CLOCK_FOR_DURATION, true);
	wire_uint(out, DATA_SOURCE_CONFIG_ENABLE_EXTRA_GUARDRAILS,
		  session->config.message->enable_extra_guardrails != 0);
	wire_uint(out, DATA_SOURCE_CONFIG_SESSION_INITIATOR,
		  DATA_SOURCE_CONFIG_SESSION_INITIATOR_UNSPECIFIED);
}

// SetupDataSource and StartDataSource have the same field numbers.
static void send_config(const struct instance *instance, uint32_t kind)
{
	AUTO(buffer_deinit) struct buffer body = { 0 };
	wire_uint(&body, COMMAND(START_DATA_SOURCE_NEW_INSTANCE_ID), instance->id);
	size_t begun = wire_begin(&body, COMMAND(START_DATA_SOURCE_CONFIG));
	write_config(instance, &body);
	wire_end(&body, begun);
	send_command(instance->producer, kind, &body, -1);
}

void commands_setup(const struct instance *instance)
{
	send_config(instance, COMMAND(SETUP_DATA_SOURCE));
}

void commands_start(const struct instance *instance)
{
	send_config(instance, COMMAND(START_DATA_SOURCE));
}

void commands_stop(const struct instance *instance)
{
	AUTO(buffer_deinit) struct buffer body = { 0 };
	wire_uint(&body, COMMAND(STOP_DATA_SOURCE_INSTANCE_ID), instance->id);
	send_command(instance->producer, COMMAND(STOP_DATA_SOURCE), &body, -1);
}

static bool list_instances(const struct producer_link *producer, const struct session *session,
			   instance_filter *filter, uint32_t number, struct buffer *out)
{
	FOR_EACH_LINKED(instance, session->instances)
		if (instance->producer == producer && filter(instance))
			wire_uint(out, number, instance->id);
	return out->size > 0;
}

bool commands_flush(struct producer_link *producer, const struct session *session,
		    instance_filter *filter, uint64_t id, uint64_t flags)
{
	AUTO(buffer_deinit) struct buffer body = { 0 };
	if (!list_instances(producer, session, filter, COMMAND(FLUSH_DATA_SOURCE_IDS), &body))
		return false;
	wire_uint(&body, COMMAND(FLUSH_REQUEST_ID), id);
	wire_uint(&body, COMMAND(FLUSH_FLAGS), flags);
	send_command(producer, COMMAND(FLUSH), &body, -1);
	return true;
}

bool commands_clear(struct producer_link *producer, const struct session *session,
		    instance_filter *filter)
{
	AUTO(buffer_deinit) struct buffer body = { 0 };
	if (!list_instances(producer, session, filter,
			    COMMAND(CLEAR_INCREMENTAL_STATE_DATA_SOURCE_IDS), &body))
		return false;
	send_command(producer, COMMAND(CLEAR_INCREMENTAL_STATE), &body, -1);
	return true;
}
