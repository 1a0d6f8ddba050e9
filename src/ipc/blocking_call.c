#include "ipc/blocking_call.h"

#include "base/loop.h"
#include "ipc/client.h"

enum {
	MAX_REPLY = 256 << 20
};

struct exchange {
	const struct blocking_call *call;
	uv_loop_t loop;
	struct client *client;
	struct buffer *reply;
	struct failure *err;
	bool is_over;
	int result;
};

// `problem` is NULL for success. Only the first call sets the result.
static void finish(struct exchange *exchange, const char *problem)
{
	if (!exchange->is_over && problem) {
		failure_set(exchange->err, 0, "%s: %s", exchange->call->socket.name, problem);
		exchange->result = -EIO;
	}
	exchange->is_over = true;
	uv_stop(&exchange->loop);
}

static void on_reply(void *context, const struct reply *reply)
{
	struct exchange *exchange = context;
	buffer_append(exchange->reply, reply->message.data, reply->message.size);
	if (!reply->success || exchange->reply->size > MAX_REPLY)
		finish(exchange, "the call was refused, or its reply has no end");
	else if (!reply->has_more)
		finish(exchange, NULL);
}

static void on_bound(void *context)
{
	struct exchange *exchange = context;
	const struct blocking_call *call = exchange->call;
	if (call->setup_method)
		client_call_bytes(exchange->client, call->setup_method, call->setup_arguments,
				  NULL);
	if (!client_call_bytes(exchange->client, call->method, call->arguments, on_reply))
		finish(exchange, "the service is too old for this");
}

static void on_closed(void *context, const char *reason)
{
	finish(context, reason);
}

static void on_timeout(void *context)
{
	finish(context, "the service does not answer");
}

int blocking_call_run(const struct blocking_call *call, struct buffer *reply, struct failure *err)
{
	struct exchange exchange = { .call = call, .reply = reply, .err = err };
	int result = loop_init(&exchange.loop, err);
	if (result < 0)
		return result;
	int fd = service_socket_connect(call->socket, err);
	const struct client_handler handler = { on_bound, on_closed, &exchange };
	if (fd < 0)
		exchange.result = fd;
	else
		exchange.result = client_create(&exchange.client, &exchange.loop, fd, call->port,
						handler, err);
	if (exchange.result == 0) {
		struct timer *timer = loop_timer_create(&exchange.loop, on_timeout, &exchange);
		timer_start(timer, (uint64_t)call->timeout_s * 1000);
		uv_run(&exchange.loop, UV_RUN_DEFAULT);
		loop_timer_destroy(timer);
	}
	client_destroy(exchange.client);
	loop_finish(&exchange.loop);
	return exchange.result;
}
