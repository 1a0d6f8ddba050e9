#include "producer/source_types.h"

#include <fnmatch.h>

#include "producer/device/battery.h"
#include "producer/device/packages.h"
#include "producer/device/properties.h"
#include "producer/ftrace/ftrace_source.h"
#include "producer/logs/android_log.h"
#include "producer/logs/journald.h"
#include "producer/perf/perf_source.h"
#include "producer/proc/inode_map.h"
#include "producer/proc/process_stats.h"
#include "producer/proc/sys_stats.h"
#include "producer/proc/system_info.h"
#include "version.h"

const struct source_type *const builtin_source_types[] = {
	&ftrace_source,	       // linux.ftrace
	&process_stats_source, // linux.process_stats
	&sys_stats_source,     // linux.sys_stats
	&system_info_source,   // linux.system_info
	&inode_map_source,     // linux.inode_file_map
	&frozen_ftrace_source, // linux.frozen_ftrace
	&libraries_source,     // traceferry.libraries
	&battery_source,       // linux.sysfs_power
	&journald_source,      // linux.systemd_journald
#if HAS_ANDROID
	&android_log_source, // android.log
	&packages_source,    // android.packages_list
	&properties_source,  // android.system_property
#endif
#if HAS_STACKS
	&perf_source, // linux.perf
#endif
	NULL,
};

void producer_list_sources(struct strings *names)
{
	for (size_t i = 0; builtin_source_types[i]; i++)
		strings_add(names, builtin_source_types[i]->name);
}

int producer_choose_sources(const struct strings *globs, const struct source_type ***types,
			    struct failure *err)
{
	bool is_chosen[ARRAY_SIZE(builtin_source_types)] = { false };
	FOR_EACH(glob, globs->items, globs->count) {
		bool has_matched = false;
		for (size_t i = 0; builtin_source_types[i]; i++)
			if (fnmatch(*glob, builtin_source_types[i]->name, 0) == 0)
				has_matched = is_chosen[i] = true;
		if (!has_matched)
			return refuse(err, "this producer has no data source \"%.100s\"", *glob);
	}
	*types = xcalloc(ARRAY_SIZE(builtin_source_types), sizeof(void *));
	for (size_t i = 0, count = 0; builtin_source_types[i]; i++)
		if (is_chosen[i] || !globs->count)
			(*types)[count++] = builtin_source_types[i];
	return 0;
}
