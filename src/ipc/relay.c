#include "ipc/relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/utsname.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/system.h"
#include "base/text.h"
#include "ipc/address.h"
#include "ipc/client.h"
#include "ipc/machine_info.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/writer.h"

enum {
	SYNC_PERIOD_MS = 30000,
	REPLY_TIMEOUT_MS = 30000,
	KEEPALIVE_S = 5, // of silence before a link is probed, and between probes
	LINK_TIMEOUT_MS = 15000,
};

struct relay {
	struct relay_handler handler;
	struct client *client;
	struct timer *timer;
	char *machine_name;
	bool is_bound, awaits_reply;
};

static char *name_of_machine(const struct relay_options *options)
{
	struct utsname system = { 0 };
	uname(&system);
	const char *name =
		options->machine_name ? options->machine_name : getenv("PERFETTO_MACHINE_NAME");
	return xstrdup(name ? name : system.nodename);
}

static void write_identity(const struct relay_options *options, struct buffer *out)
{
	AUTO_FREE char *name = name_of_machine(options);
	// The boot id alone is what upstream's traced_relay sends, so its producers join ours on
	// one machine. Containers share it, and are told apart by the name that they are given.
	AUTO_FREE char *boot_id = system_boot_id();
	AUTO_FREE char *hint =
		xasprintf("%s%s", boot_id ? boot_id : name, or_empty(options->machine_name));
	wire_int(out, PEER_IDENTITY_PID, getpid());
	wire_int(out, PEER_IDENTITY_UID, (int32_t)geteuid());
	wire_string(out, PEER_IDENTITY_MACHINE_ID_HINT, hint);
	wire_string(out, PEER_IDENTITY_MACHINE_NAME, name);
}

int relay_connect(const struct relay_options *options, struct failure *err)
{
	AUTO_CLOSE int fd = address_connect(options->address, err);
	if (fd < 0)
		return fd;
	// Without keepalive, a pulled cable would go unnoticed on a quiet link. vsock needs none of
	// this, so failures are ignored.
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_S }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ KEEPALIVE_S }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ LINK_TIMEOUT_MS }, sizeof(int));

	AUTO(buffer_deinit) struct buffer identity = { 0 };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	write_identity(options, &identity);
	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, set_peer_identity, message_bytes(span_of(&identity)));
	struct span packed = message_span(message_pack(&frame, &bytes));
	uint8_t length[4];
	store_le32(length, (uint32_t)packed.size);
	// The socket is non-blocking, but a new one has room for this much.
	int result = fd_write_all(fd, length, sizeof(length));
	if (result >= 0)
		result = fd_write_all(fd, packed.data, packed.size);
	if (result < 0)
		return fail(err, -result, "cannot write to %s", options->address);
	return take_fd(&fd);
}

static void send_clocks(struct relay *relay, int phase, reply_handler *on_reply)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_int(&request, SYNC_CLOCK_REQUEST_PHASE, phase);
	machine_info_write_clocks(&request, SYNC_CLOCK_REQUEST_CLOCKS);
	client_call_bytes(relay->client, "SyncClock", span_of(&request), on_reply);
	relay->awaits_reply = true;
	timer_start(relay->timer, REPLY_TIMEOUT_MS);
}

static void on_updated(void *context, const struct reply *reply)
{
	(void)reply;
	struct relay *relay = context;
	relay->awaits_reply = false;
	timer_start(relay->timer, SYNC_PERIOD_MS);
	if (relay->handler.on_synced)
		relay->handler.on_synced(relay->handler.context);
	relay->handler.on_synced = NULL;
}

// A synchronization is two calls: a PING, and on its reply an UPDATE. The service reads its own
// clocks between our two readings, which gives the offset to within half a round trip.
static void on_pinged(void *context, const struct reply *reply)
{
	(void)reply;
	send_clocks(context, SYNC_CLOCK_REQUEST_UPDATE, on_updated);
}

static void on_timer(void *context)
{
	struct relay *relay = context;
	if (relay->awaits_reply)
		channel_abort(client_channel(relay->client), "it has not answered for 30 s");
	else
		send_clocks(relay, SYNC_CLOCK_REQUEST_PING, on_pinged);
}

// The first PING waits for the reply to InitRelay, so that that call does not slow its round trip.
static void on_initialized(void *context, const struct reply *reply)
{
	(void)reply;
	send_clocks(context, SYNC_CLOCK_REQUEST_PING, on_pinged);
}

static void on_bound(void *context)
{
	struct relay *relay = context;
	relay->is_bound = true;
	AUTO(buffer_deinit) struct buffer request = { 0 };
	size_t begun = wire_begin(&request, INIT_RELAY_REQUEST_SYSTEM_INFO);
	machine_info_write(&request);
	wire_string(&request, SYSTEM_INFO_MACHINE_NAME, relay->machine_name); // for the UI
	wire_end(&request, begun);
	if (!client_call_bytes(relay->client, "InitRelay", span_of(&request), on_initialized))
		on_initialized(relay, NULL); // an older service takes only the clocks
}

static void on_closed(void *context, const char *reason)
{
	struct relay *relay = context;
	if (!relay->is_bound && text_equal(reason, CLIENT_NO_SUCH_PORT))
		reason = "it takes no other machines; that needs upstream's traced with "
			 "--enable-relay-endpoint";
	relay->handler.on_closed(relay->handler.context, reason);
}

int relay_create(struct relay **out, uv_loop_t *loop, const struct relay_options *options,
		 struct relay_handler handler, struct failure *err)
{
	int fd = relay_connect(options, err);
	if (fd < 0)
		return fd;
	AUTO_FREE struct relay *relay = xmalloc(sizeof(*relay));
	*relay = (struct relay){ .handler = handler, .awaits_reply = true };
	int result = client_create(&relay->client, loop, fd, "RelayPort",
				   (struct client_handler){ on_bound, on_closed, relay }, err);
	if (result < 0)
		return result;
	relay->machine_name = name_of_machine(options);
	relay->timer = loop_timer_create(loop, on_timer, relay);
	timer_start(relay->timer, REPLY_TIMEOUT_MS);
	*out = TAKE_PTR(relay);
	return 0;
}

void relay_destroy(struct relay *relay)
{
	if (!relay)
		return;
	loop_timer_destroy(relay->timer);
	client_destroy(relay->client);
	free(relay->machine_name);
	free(relay);
}
