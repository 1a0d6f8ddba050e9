#include "service/consumer_replies.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/writer.h"

void consumer_reply_enable(struct peer *peer, struct pending_reply *pending_reply,
			   const char *error)
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_uint(&reply, ENABLE_TRACING_RESPONSE_DISABLED, true);
	if (*error)
		wire_string(&reply, ENABLE_TRACING_RESPONSE_ERROR, error);
	peer_reply(peer, pending_reply, span_of(&reply));
}

void consumer_reply_clone(struct consumer_link *consumer, const char *error)
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_uint(&reply, CLONE_SESSION_RESPONSE_SUCCESS, !*error);
	wire_string(&reply, CLONE_SESSION_RESPONSE_ERROR, error);
	if (!*error) {
		wire_uint(&reply, CLONE_SESSION_RESPONSE_UUID_MSB, consumer->session->uuid_msb);
		wire_uint(&reply, CLONE_SESSION_RESPONSE_UUID_LSB, consumer->session->uuid_lsb);
		wire_uint(&reply, CLONE_SESSION_RESPONSE_WAS_WRITE_INTO_FILE,
			  consumer->session->file != NULL);
		const struct trace_filter *filter = consumer->session->config.filter;
		wire_span(&reply, CLONE_SESSION_RESPONSE_TRACE_FILTER,
			  filter ? trace_filter_message(filter) : NO_BYTES);
	}
	peer_reply(consumer->peer, &consumer->clone_reply, span_of(&reply));
}
