#include "producer/logs/journald.h"

static void setup(struct source *source)
{
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
		     "this build cannot read the journal: configure it with -Djournal=enabled");
}

static void start(struct source *source)
{
	(void)source;
}

const struct source_type journald_source = {
	.name = "linux.systemd_journald",
	.setup = setup,
	.start = start,
};
