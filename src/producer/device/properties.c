#include "producer/device/properties.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"
#include "producer/device/poller.h"
#include "wire/writer.h"

// Other properties may be private, and any consumer can write a config.
#define PREFIX "debug.tracing."

enum {
	MIN_PERIOD_MS = 100,
	MAX_NAMES = 256,
};

struct properties {
	struct poller poller;
	struct strings names;
};

static void setup(struct source *source)
{
	const Pb__AndroidSystemPropertyConfig *config =
		source->config->android_system_property_config;
	struct strings *names = &((struct properties *)source->state)->names;
	for (size_t i = 0; config && i < config->n_property_name; i++) {
		const char *name = config->property_name[i];
		if (text_after(name, PREFIX) && names->count < MAX_NAMES)
			strings_add(names, name);
		else
			outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED, name,
				     "up to %d properties can be read, and only " PREFIX "*",
				     MAX_NAMES);
	}
	if (!system_is_android())
		outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
			     "this is not Android");
}

static void poll_properties(struct source *source)
{
	const struct strings *names = &((struct properties *)source->state)->names;
	uint64_t time = clock_boot_ns();
	AUTO(buffer_deinit) struct buffer values = { 0 };
	FOR_EACH(name, names->items, names->count) {
		AUTO_FREE char *value = system_android_property(*name);
		if (!value)
			continue;
		size_t begun = wire_begin(&values, ANDROID_SYSTEM_PROPERTY_VALUES);
		wire_string(&values, ANDROID_SYSTEM_PROPERTY_PROPERTY_VALUE_NAME, *name);
		wire_string(&values, ANDROID_SYSTEM_PROPERTY_PROPERTY_VALUE_VALUE, value);
		wire_end(&values, begun);
	}
	wire_span(&source->packet, TRACE_PACKET_ANDROID_SYSTEM_PROPERTY, span_of(&values));
	source_send(source, time);
}

static void start(struct source *source)
{
	const Pb__AndroidSystemPropertyConfig *config =
		source->config->android_system_property_config;
	uint32_t period_ms = config ? config->poll_ms : 0;
	poller_start(source, poll_properties, period_ms ? MAX(period_ms, MIN_PERIOD_MS) : 0);
}

static void stop(struct source *source)
{
	poller_stop(source);
	strings_deinit(&((struct properties *)source->state)->names);
}

const struct source_type properties_source = {
	.name = "android.system_property",
	.state_size = sizeof(struct properties),
	.setup = setup,
	.start = start,
	.drain = poller_drain,
	.stop = stop,
};
