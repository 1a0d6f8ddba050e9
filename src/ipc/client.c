#include "ipc/client.h"

#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "wire/message.h"

enum {
	BIND_REQUEST_ID = 1
};

struct method {
	char *name;
	uint32_t id;
};

struct call {
	uint64_t request_id;
	reply_handler *on_reply;
};

struct client {
	struct channel *channel;
	struct client_handler handler;
	bool bound;
	uint32_t service_id;
	uint64_t last_request_id;
	struct method *methods;
	size_t method_count;
	struct call *calls; // those that await a reply
	size_t call_count;
	struct buffer arguments; // reused for packing
	struct failure refusal;	 // holds the reason that the channel borrows
};

static void on_bind_reply(struct client *client, const Pb__IPCFrame__BindServiceReply *reply)
{
	if (!reply || !reply->success) {
		channel_abort(client->channel, CLIENT_NO_SUCH_PORT);
		return;
	}
	client->bound = true;
	client->service_id = reply->service_id;
	FOR_EACH(method, reply->methods, reply->n_methods)
		if ((*method)->name)
			*APPEND(client->methods, client->method_count) =
				(struct method){ xstrdup((*method)->name), (*method)->id };
	client->handler.on_bound(client->handler.context);
}

// A service answers some failures even when asked not to, so unknown ids are no error.
static void on_call_reply(struct client *client, const Pb__IPCFrame *frame)
{
	const Pb__IPCFrame__InvokeMethodReply *message = frame->msg_invoke_method_reply;
	struct reply reply = { 0 };
	if (message)
		reply = (struct reply){ message->success, message->has_more,
					message_span(message->reply_proto) };
	FOR_EACH(call, client->calls, client->call_count) {
		if (call->request_id != frame->request_id)
			continue;
		reply_handler *on_reply = call->on_reply;
		if (!reply.has_more)
			*call = client->calls[--client->call_count];
		on_reply(client->handler.context, &reply);
		return;
	}
}

static void on_refusal(struct client *client, const char *text)
{
	failure_set(&client->refusal, 0, "refused: %s", text);
	channel_abort(client->channel, client->refusal.message);
}

static void on_frame(void *context, const Pb__IPCFrame *frame)
{
	struct client *client = context;
	if (client->bound)
		on_call_reply(client, frame);
	else if (frame->request_id == BIND_REQUEST_ID)
		on_bind_reply(client, frame->msg_bind_service_reply);
	else if (frame->msg_request_error && frame->msg_request_error->error)
		on_refusal(client, frame->msg_request_error->error);
}

static void on_closed(void *context, const char *reason)
{
	struct client *client = context;
	client->handler.on_closed(client->handler.context, reason);
}

int client_create(struct client **out, uv_loop_t *loop, int fd, const char *port,
		  struct client_handler handler, struct failure *err)
{
	AUTO_FREE struct client *client = xmalloc(sizeof(*client));
	*client = (struct client){ .handler = handler, .last_request_id = BIND_REQUEST_ID };
	client->channel = channel_create(
		loop, fd, (struct channel_handler){ on_frame, on_closed, client, NULL });
	if (!client->channel)
		return fail(err, ENOMEM, "cannot watch the connection to the service");

	Pb__IPCFrame__BindService bind = PB__IPCFRAME__BIND_SERVICE__INIT;
	bind.service_name = (char *)port;
	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, request_id, BIND_REQUEST_ID);
	frame.msg_bind_service = &bind;
	channel_send(client->channel, &frame, -1);
	*out = TAKE_PTR(client);
	return 0;
}

void client_destroy(struct client *client)
{
	if (!client)
		return;
	channel_destroy(client->channel);
	FOR_EACH(method, client->methods, client->method_count)
		free(method->name);
	free(client->methods);
	free(client->calls);
	buffer_deinit(&client->arguments);
	free(client);
}

static const struct method *find_method(const struct client *client, const char *name)
{
	FOR_EACH(method, client->methods, client->method_count)
		if (text_equal(method->name, name))
			return method;
	return NULL;
}

bool client_call(struct client *client, const char *method, const void *arguments,
		 reply_handler *on_reply)
{
	struct span bytes = NO_BYTES;
	if (arguments)
		bytes = message_span(message_pack(arguments, &client->arguments));
	return client_call_bytes(client, method, bytes, on_reply);
}

bool client_call_with_fd(struct client *client, const char *method, struct span arguments, int fd,
			 reply_handler *on_reply)
{
	const struct method *found = find_method(client, method);
	if (!found)
		return false;
	Pb__IPCFrame__InvokeMethod invoke = PB__IPCFRAME__INVOKE_METHOD__INIT;
	PB_SET(&invoke, service_id, client->service_id);
	PB_SET(&invoke, method_id, found->id);
	PB_SET(&invoke, drop_reply, !on_reply);
	if (arguments.size)
		PB_SET(&invoke, args_proto, message_bytes(arguments));

	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, request_id, ++client->last_request_id);
	frame.msg_invoke_method = &invoke;
	if (on_reply)
		*APPEND(client->calls, client->call_count) =
			(struct call){ frame.request_id, on_reply };
	channel_send(client->channel, &frame, fd);
	return true;
}

bool client_call_bytes(struct client *client, const char *method, struct span arguments,
		       reply_handler *on_reply)
{
	return client_call_with_fd(client, method, arguments, -1, on_reply);
}

struct channel *client_channel(struct client *client)
{
	return client->channel;
}
