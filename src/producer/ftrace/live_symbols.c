#include "producer/ftrace/live_symbols.h"

#include <dirent.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/worker.h"
#include "ftrace/control/journal.h"
#include "perf/process_events.h"
#include "producer/ftrace/symbol_cache.h"

#define CHECK_PERIOD_NS NS_PER_MS // one check serves the addresses of a batch of pages
#define UNWATCHED_PERIOD_NS (5 * NS_PER_S)

// sysfs numbers its files in rising order, and a module has its folder before its code runs.
static uint64_t find_newest_module(uint64_t *count)
{
	uint64_t newest = *count = 0;
	DIR *folder = opendir("/sys/module");
	if (!folder)
		return 0;
	for (const struct dirent *entry; (entry = readdir(folder)); ++*count)
		newest = MAX(newest, entry->d_ino);
	closedir(folder);
	return newest;
}

static void on_change(void *context, uint32_t cpu, uint64_t time, struct span record)
{
	(void)cpu;
	(void)time;
	(void)record;
	struct live_symbols *symbols = context;
	symbols->has_changed = true;
}

// True if the kernel may have made or dropped code since the last call.
static bool take_changes(struct live_symbols *symbols)
{
	uint64_t gaps = process_events_gaps(symbols->changes);
	symbols->has_changed = false;
	process_events_drain(symbols->changes);
	return symbols->has_changed || process_events_gaps(symbols->changes) != gaps;
}

static int read_table(struct live_symbols *symbols, bool may_yield, struct kallsyms **out,
		      struct failure *err)
{
	symbols->newest_module = find_newest_module(&(uint64_t){ 0 });
	if (symbols->changes)
		take_changes(symbols);
	// At level 2, loading lowers kptr_restrict for a moment. If we are killed just then, the
	// journal has the level restored.
	uint64_t level = 0, journal_id = 0;
	file_number(AT_FDCWD, &level, KPTR_RESTRICT);
	if (level == 2)
		journal_id = journal_add_write(symbols->top, KPTR_RESTRICT, O_TRUNC, "2");
	int result = may_yield ? WAIT_FOR(kallsyms_load_running(out, err))
			       : kallsyms_load_running(out, err);
	if (journal_id)
		journal_drop(journal_id);
	symbols->loaded_ns = clock_boot_ns();
	return result;
}

// Few traces have an address in generated code, so the watch begins with the first.
static bool may_have_new_generated_code(struct live_symbols *symbols)
{
	if (!symbols->has_tried_to_watch) {
		symbols->has_tried_to_watch = true;
		const struct process_events_options options = { .topic = PROCESS_EVENTS_SYMBOLS,
								.on_record = on_change,
								.context = symbols };
		process_events_create(&symbols->changes, &options, &(struct failure){ 0 });
		return true;
	}
	if (symbols->changes)
		return take_changes(symbols);
	return clock_boot_ns() - symbols->loaded_ns >= UNWATCHED_PERIOD_NS;
}

static bool has_new_module(struct live_symbols *symbols)
{
	if (clock_boot_ns() - symbols->checked_ns < CHECK_PERIOD_NS)
		return false;
	bool is_new = find_newest_module(&(uint64_t){ 0 }) > symbols->newest_module;
	symbols->checked_ns = clock_boot_ns();
	return is_new;
}

// What has been unloaded stays until the next reading, since unread events may still point at it.
static bool refresh(void *context, enum kallsyms_owner owner)
{
	struct live_symbols *symbols = context;
	bool was_emptied = symbols->is_emptied;
	symbols->is_emptied = false;
	if (!was_emptied && !has_new_module(symbols) &&
	    (owner == KALLSYMS_MODULE || !may_have_new_generated_code(symbols)))
		return false;
	struct kallsyms *newer;
	if (read_table(symbols, false, &newer, &(struct failure){ 0 }) < 0)
		return false;
	kallsyms_replace(symbols->table, newer);
	return true;
}

// A cached table may have stale names of generated code, such as BPF programs. `refresh` reads the
// table anew at the first address there.
static int load_table(struct live_symbols *symbols, struct kallsyms **out, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer key = { 0 };
	uint64_t module_count, newest_module = find_newest_module(&module_count);
	if (tracefs_is_live(symbols->top) && !symbols->has_tried_to_watch)
		symbol_cache_make_key(newest_module, module_count, &key);
	*out = symbol_cache_load(span_of(&key));
	AUTO_CLOSE int lock = *out ? -1 : symbol_cache_lock_or_wait(span_of(&key));
	if (!*out) // another process may have stored it meanwhile
		*out = symbol_cache_load(span_of(&key));
	if (*out) {
		symbols->newest_module = newest_module;
		return 0;
	}
	int result = read_table(symbols, true, out, err);
	if (result < 0 || lock < 0)
		return result;
	symbol_cache_store(span_of(&key), *out);
	// The file's copy is shared, so ours can go.
	struct kallsyms *cached = symbol_cache_load(span_of(&key));
	if (cached) {
		kallsyms_destroy(*out);
		*out = cached;
		memory_release();
	}
	return 0;
}

int live_symbols_load(struct live_symbols *symbols, const struct tracefs *top, struct failure *err)
{
	if (symbols->table && !symbols->is_emptied)
		return 0;
	symbols->top = top;
	struct kallsyms *table = NULL;
	int result = load_table(symbols, &table, err);
	if (result < 0)
		return result;
	symbols->is_emptied = false;
	if (symbols->table)
		kallsyms_replace(symbols->table, table);
	else
		symbols->table = table;
	// The addresses in plain files that stand in for tracefs are not this kernel's.
	if (tracefs_is_live(top))
		kallsyms_keep_current(symbols->table, refresh, symbols);
	return 0;
}

void live_symbols_empty(struct live_symbols *symbols)
{
	if (!symbols->table || symbols->is_emptied || !tracefs_is_live(symbols->top))
		return;
	kallsyms_empty(symbols->table);
	symbol_cache_remove();
	symbols->is_emptied = true;
	memory_release();
}

void live_symbols_deinit(struct live_symbols *symbols)
{
	kallsyms_destroy(symbols->table);
	process_events_destroy(symbols->changes);
	*symbols = (struct live_symbols){ 0 };
}
