// The recorder says up to which time the trace is complete, and the reader then hands out those
// events in order. Once a slow output has cost a second, events are only counted, until they are
// recent again.
#include "inspect/live_view.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"
#include "reader/reader.h"
#include "wire/reader.h"

enum {
	READ_BYTES = 256 << 10,
	WRITE_BYTES = 4 << 10, // a serial line takes a third of a second for these
	MAX_WAIT_NS = NS_PER_S,
	RECENT_NS = 300 * NS_PER_MS,
};

struct live_view {
	struct event_consumer consumer;
	struct printer printer;
	struct account account;
	uint64_t now;	 // as of the latest read or write
	uint64_t waited; // for the output, since an event was last recent
	uint64_t shown, skipped;
	struct event loss;	 // stands for the events that are being skipped
	struct machine *machine; // theirs
	int error;		 // of the output
};

static void write_text(struct live_view *view)
{
	struct buffer *text = &view->printer.text;
	uint64_t start = clock_boot_ns();
	if (!view->error)
		view->error = fd_write_all(STDOUT_FILENO, text->data, text->size);
	text->size = 0;
	view->now = clock_boot_ns();
	view->waited += view->now - start;
}

static void tell_of_skipped(struct live_view *view)
{
	if (!view->loss.lost)
		return;
	printer_add(&view->printer, view->machine, &view->loss);
	view->skipped += view->loss.lost;
	view->loss.lost = 0;
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct live_view *view = (struct live_view *)consumer;
	if (event->time + RECENT_NS >= view->now)
		view->waited = 0;
	if (view->waited > MAX_WAIT_NS && event->kind != EVENT_LOSS) {
		if (!view->loss.lost)
			view->loss = (struct event){ .kind = EVENT_LOSS,
						     .time = event->time,
						     .cpu = NO_CPU,
						     .tid = NO_TID };
		view->loss.lost++;
		view->machine = machine;
		return true;
	}
	tell_of_skipped(view);
	view->shown += event->kind != EVENT_LOSS;
	printer_add(&view->printer, machine, event);
	if (view->printer.text.size >= WRITE_BYTES)
		write_text(view);
	return !view->error;
}

// Passes on the whole packets at the start of `bytes`, and removes them.
static void take_packets(struct packet_sink *sink, struct buffer *bytes)
{
	size_t taken = 0;
	FOR_EACH_FIELD(packet, span_of(bytes)) {
		sink_write(sink, packet->bytes);
		taken += packet->whole.size;
	}
	buffer_consume(bytes, taken);
}

static void log_summary(struct live_view *view)
{
	AUTO(verdict_deinit) struct verdict verdict = account_judge(&view->account);
	if (!view->account.other_packets && !account_events(&view->account) &&
	    !account_has_checkpoints(&view->account))
		return; // the recording has not started
	losses_log(&verdict.losses, NULL);
	AUTO_FREE char *headline = verdict_headline(&verdict);
	if (!view->skipped) {
		log_info("showed %s; %s", units_of(view->shown, "event").text, headline);
		return;
	}
	log_warning("showed %s, and left out %s because the output was too slow",
		    units_of(view->shown, "event").text, units_count(view->skipped).text);
}

bool live_view_run(int trace_fd, enum line_style style)
{
	struct live_view view = { .consumer = { take_event, .account = &view.account },
				  .printer.style = style };
	struct event_reader *reader = event_reader_create(&view.consumer);
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	for (ssize_t count = 1; count && !view.error;) {
		count = read(trace_fd, buffer_reserve(&bytes, READ_BYTES), READ_BYTES);
		if (count < 0 && errno != EINTR)
			break;
		bytes.size += (size_t)MAX(count, 0);
		view.now = clock_boot_ns();
		take_packets(event_reader_input(reader).sink, &bytes);
		write_text(&view);
	}
	struct failure err;
	int result = event_reader_finish(reader, NULL, &err);
	tell_of_skipped(&view);
	write_text(&view);
	if (result == 0 && view.error && view.error != -EPIPE)
		result = fail(&err, -view.error, "cannot write to standard output");
	if (result < 0)
		log_error("%s", err.message);
	else if (!view.error)
		log_summary(&view);
	event_reader_destroy(reader);
	printer_deinit(&view.printer);
	account_deinit(&view.account);
	return result == 0;
}
