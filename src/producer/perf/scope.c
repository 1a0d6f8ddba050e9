#include "producer/perf/scope.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/procfs.h"
#include "base/text.h"

enum {
	UNDECIDED,
	ADMITTED,
	REFUSED
};

static bool has_pid(const int32_t *pids, size_t count, uint32_t pid)
{
	FOR_EACH(listed, pids, count)
		if ((uint32_t)*listed == pid)
			return true;
	return false;
}

// A pattern without a leading slash is for the program's name alone.
static bool matches(char *const *patterns, size_t count, const char *command)
{
	const char *slash = strrchr(command, '/');
	FOR_EACH(pattern, patterns, count)
		if (fnmatch(*pattern, slash && **pattern != '/' ? slash + 1 : command,
			    FNM_NOESCAPE) == 0)
			return true;
	return false;
}

// The first word of the command line. For a process that has gone it is the program's path, and for
// a kernel thread the name.
static char *command_of(struct process *process)
{
	AUTO_FREE char *arguments = procfs_text(process->pid, "cmdline");
	if (arguments && *arguments)
		return TAKE_PTR(arguments);
	return xstrdup(process->program ? process->program
					: process_thread(process, process->pid)->name);
}

static bool decide(const struct sampling_plan *plan, struct process *process,
		   struct strings *additional)
{
	const Pb__PerfEventConfig__Scope *scope = &plan->scope;
	bool needs_command = scope->n_exclude_cmdline || scope->n_target_cmdline ||
			     scope->additional_cmdline_count;
	AUTO_FREE char *command = needs_command ? command_of(process) : xstrdup("");
	if (has_pid(scope->exclude_pid, scope->n_exclude_pid, process->pid) ||
	    matches(scope->exclude_cmdline, scope->n_exclude_cmdline, command))
		return false;
	if (has_pid(scope->target_pid, scope->n_target_pid, process->pid) ||
	    matches(scope->target_cmdline, scope->n_target_cmdline, command))
		return true;
	if (scope->process_shard_count)
		return process->pid % scope->process_shard_count == plan->shard;
	if (!scope->additional_cmdline_count)
		return !scope->n_target_pid && !scope->n_target_cmdline;
	if (process->pid && additional->count < scope->additional_cmdline_count &&
	    !strings_contain(additional, command))
		strings_add(additional, command);
	return strings_contain(additional, command);
}

bool scope_admits(const struct sampling_plan *plan, struct process *process,
		  struct strings *additional)
{
	if (process->scope != UNDECIDED)
		return process->scope == ADMITTED;
	bool is_admitted = decide(plan, process, additional);
	if (!process->is_in_exec || process->program) // else it may not have its arguments yet
		process->scope = is_admitted ? ADMITTED : REFUSED;
	return is_admitted;
}
