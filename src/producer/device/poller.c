#include "producer/device/poller.h"

#include "base/loop.h"
#include "base/worker.h"

static void run_poll(void *context)
{
	struct source *source = context;
	((struct poller *)source->state)->poll(source);
}

static void on_polled(void *context)
{
	struct source *source = context;
	struct poller *poller = source->state;
	poller->is_polling = false;
	if (source->is_draining)
		source_end_drain(source);
	else if (poller->period_ms)
		timer_start_aligned(poller->timer, poller->period_ms);
}

static void on_period(void *context)
{
	struct source *source = context;
	struct poller *poller = source->state;
	poller->is_polling = true;
	worker_post(poller->worker, run_poll, on_polled, source);
}

void poller_start(struct source *source, void (*poll)(struct source *source), uint32_t period_ms)
{
	*(struct poller *)source->state = (struct poller){
		.poll = poll,
		.period_ms = period_ms,
		.timer = loop_timer_create(source->host->loop, on_period, source),
		.worker = worker_create(source->host->loop),
	};
	on_period(source);
}

bool poller_drain(struct source *source, bool is_last)
{
	struct poller *poller = source->state;
	if (is_last && poller->timer)
		timer_stop(poller->timer);
	return is_last && poller->is_polling;
}

void poller_stop(struct source *source)
{
	struct poller *poller = source->state;
	loop_timer_destroy(poller->timer);
	worker_destroy(poller->worker);
}
