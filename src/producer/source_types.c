#include "producer/source_types.h"

#include "producer/ftrace/ftrace_source.h"
#include "producer/perf/perf_source.h"
#include "producer/proc/inode_map.h"
#include "producer/proc/process_stats.h"
#include "producer/proc/sys_stats.h"
#include "producer/proc/system_info.h"

const struct source_type *const builtin_source_types[] = {
	&ftrace_source,	       // linux.ftrace
	&process_stats_source, // linux.process_stats
	&sys_stats_source,     // linux.sys_stats
	&system_info_source,   // linux.system_info
	&inode_map_source,     // linux.inode_file_map
	&frozen_ftrace_source, // linux.frozen_ftrace
	&libraries_source,     // traceferry.libraries
#ifdef HAS_STACKS
	&perf_source, // linux.perf
#endif
	NULL,
};

void producer_list_sources(struct strings *names)
{
	for (size_t i = 0; builtin_source_types[i]; i++)
		strings_add(names, builtin_source_types[i]->name);
}
