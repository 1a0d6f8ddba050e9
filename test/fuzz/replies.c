// IPC frames from a service, into the connections of our producer and our consumer.
//
// Input: parts. Each starts with a byte that picks the connection and a manner of wires.h.
#include "base/cleanup.h"
#include "ipc/consumer_port.h"
#include "ipc/producer_port.h"
#include "support/fuzz.h"
#include "support/wires.h"

enum {
	PRODUCER,
	CONSUMER,
	CLIENT_COUNT
};

struct clients {
	struct producer_port *producer;
	struct consumer_port *consumer;
	bool has_data; // a config or a packet
};

static void read_all(struct span bytes)
{
	free(fuzz_copy(bytes));
}

static void ignore(void *context)
{
	(void)context;
}

static void ignore_id(void *context, uint64_t id)
{
	(void)context, (void)id;
}

static void ignore_outcome(void *context, bool success)
{
	(void)context, (void)success;
}

static void on_text(void *context, const char *text)
{
	(void)context;
	read_all((struct span){ text, text ? strlen(text) : 0 });
}

static void on_cloned(void *context, const char *error, struct span reply)
{
	(void)reply;
	on_text(context, error);
}

static void on_bytes(void *context, struct span bytes)
{
	((struct clients *)context)->has_data = true;
	read_all(bytes);
}

static void on_connected(void *context)
{
	producer_port_register(((struct clients *)context)->producer, "test", true, NO_BYTES);
}

static void on_setup(void *context, uint64_t id, const Pb__DataSourceConfig *config)
{
	(void)id;
	((struct clients *)context)->has_data = true;
	on_text(context, config->name);
}

static void on_flush(void *context, const Pb__GetAsyncCommandResponse__Flush *command)
{
	producer_port_confirm_flush(((struct clients *)context)->producer, command->request_id);
	read_all((struct span){ command->data_source_ids,
				command->n_data_source_ids * sizeof(uint64_t) });
}

// Every call that has a reply, in the order of replies.py.
static void on_bound(void *context)
{
	struct consumer_port *port = ((struct clients *)context)->consumer;
	consumer_port_enable(port, NO_BYTES, -1);
	consumer_port_flush(port, FLUSH_AFTER_CLEARING);
	consumer_port_read(port, (struct read_options){ 0 });
	consumer_port_get_stats(port);
	consumer_port_clone(port, NO_BYTES, -1);
}

static void connect_clients(struct clients *clients, struct wires *wires)
{
	const struct producer_handler producer = {
		.on_connected = on_connected,
		.on_ready = ignore,
		.on_setup = on_setup,
		.on_start = ignore_id,
		.on_stop = ignore_id,
		.on_flush = on_flush,
		.on_clear = ignore_id,
		.on_closed = on_text,
		.context = clients,
	};
	const struct consumer_handler consumer = {
		.on_bound = on_bound,
		.on_closed = on_text,
		.on_started = ignore,
		.on_clone_trigger = on_bytes,
		.on_ended = on_text,
		.on_flushed = ignore_outcome,
		.on_packet = on_bytes,
		.on_read = ignore_outcome,
		.on_stats = on_bytes,
		.on_cloned = on_cloned,
		.context = clients,
	};
	struct failure err;
	REQUIRE(producer_port_create(&clients->producer, &wires->loop,
				     wires_connect(wires, PRODUCER), "fuzz", &producer, &err) == 0);
	REQUIRE(consumer_port_create(&clients->consumer, &wires->loop,
				     wires_connect(wires, CONSUMER), &consumer, &err) == 0);
}

bool fuzz_one(struct span input)
{
	AUTO(wires_deinit) struct wires wires;
	wires_init(&wires);
	struct clients clients = { 0 };
	connect_clients(&clients, &wires);
	while (input.size) {
		struct span step = fuzz_take_part(&input);
		uint8_t choice = fuzz_take_byte(&step);
		wires_step(&wires, choice % CLIENT_COUNT,
			   choice / ARRAY_SIZE(wires.ends) % MANNER_COUNT, step);
	}
	close_fd(&wires.ends[PRODUCER]); // or it would wait for us to take its last calls
	producer_port_destroy(clients.producer);
	consumer_port_destroy(clients.consumer);
	return clients.has_data;
}
