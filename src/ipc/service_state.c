#include "ipc/service_state.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	TIMEOUT_S = 10
};

int service_state_fetch(struct service_socket socket, struct buffer *state, struct failure *err)
{
	const struct blocking_call call = { .socket = socket,
					    .port = "ConsumerPort",
					    .method = "QueryServiceState",
					    .timeout_s = TIMEOUT_S };
	AUTO(buffer_deinit) struct buffer replies = { 0 };
	int result = blocking_call_run(&call, &replies, err);
	wire_join(state, span_of(&replies), QUERY_SERVICE_STATE_RESPONSE_SERVICE_STATE);
	return result;
}
