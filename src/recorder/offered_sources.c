#include "recorder/offered_sources.h"

#include "base/cleanup.h"
#include "base/nearest.h"

size_t offered_sources_check(const struct trace_config *config, const struct strings *registered,
			     struct strings *findings)
{
	size_t found = 0;
	AUTO_FREE char *all = strings_join(registered, ", ");
	FOR_EACH(source, config->sources, config->source_count) {
		if (strings_contain(registered, source->name)) {
			found++;
			continue;
		}
		struct nearest nearest = { .wanted = source->name };
		FOR_EACH(name, registered->items, registered->count)
			nearest_consider(&nearest, *name);
		if (nearest.best)
			strings_addf(findings,
				     "no producer here offers \"%s\"; the nearest is \"%s\", of: "
				     "%.1000s",
				     source->name, nearest.best, all);
		else
			strings_addf(findings, "no producer here offers \"%s\", or anything else",
				     source->name);
	}
	return found;
}
