#include "probe/returns.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/exits.h"
#include "probe/go.h"
#include "wire/message.h"

#define RETURN_SUFFIX "__return"

int returns_set_exits(struct target *target, const struct symbol *function, Pb__Probe *probe,
		      struct strings *notices, struct failure *err)
{
	AUTO(exits_deinit) struct exits exits = { 0 };
	if ((function->is_go && go_check_convention(target, function, err) < 0) ||
	    exits_find(target, function, &exits, err) < 0) {
		failure_add_context(err, "the return of %s cannot be probed safely", probe->title);
		return -EINVAL;
	}
	if (!exits.count)
		return 0;
	exits_add_catch(target, function, &exits);
	bool has_tail_call = false;
	FOR_EACH(found, exits.items, exits.count) {
		Pb__Probe__Exit *exit = *APPEND(probe->exit, probe->n_exit) =
			xmalloc(sizeof(*exit));
		pb__probe__exit__init(exit);
		exit->has_offset = elf_offset_of(&target->elf, found->address, &exit->offset);
		if (!exit->has_offset)
			return refuse(err, "an exit of %s is not in the file", probe->title);
		exit->kind = found->kind;
		exit->has_kind = found->kind != EXIT_KIND(RETURN);
		exit->has_is_shared = exit->is_shared = found->is_shared;
		has_tail_call |= found->kind == EXIT_KIND(TAIL_CALL);
	}
	const struct probe_machine *machine = target->machine;
	probe->result = machine_register(machine, machine->result);
	PB_SET(probe, call_size, machine->call_pushes_address ? machine->word_size : 0);
	// Go's jump back to the entry, after its stack has grown, passes no probe twice.
	if (function->is_go)
		probe->goroutine = machine_register(machine, machine->goroutine);
	else
		probe->has_loops = probe->loops = exits.loops;
	if (has_tail_call)
		strings_addf(
			notices,
			"%s can end with a jump to code that cannot be followed; such a call ends "
			"there, and has no result",
			probe->title);
	return 0;
}

int returns_upgrade(Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	AUTO(target_close) struct target target;
	struct symbol unnamed = { .name = probe->title, .type = STT_FUNC };
	if (target_open(&target, (struct target_name){ .binary = probe->binary },
			(struct target_needs){ 0 }, err) < 0 ||
	    !text_equal(target.build_id, probe->build_id) ||
	    !elf_address_of(&target.elf, probe->offset, &unnamed.address))
		return 0;
	const struct symbol *function = symbols_function_at(&target.symbols, unnamed.address);
	if (function && function->is_go)
		return refuse(
			err,
			"the return of %s was saved in a form that would crash Go; save it again",
			probe->title);
	if (!probe->function)
		probe->function = xstrdup(probe->title);
	free(TAKE_PTR(probe->result));
	return returns_set_exits(&target, function ? function : &unnamed, probe, notices, err);
}

static char *replace(const char *text, const char *old, const char *new)
{
	const char *at = strstr(text, old);
	return at ? xasprintf("%.*s%s%s", (int)(at - text), text, new, at + strlen(old))
		  : xstrdup(text);
}

Pb__Probe *returns_add_exit(Pb__Probes *probes, const Pb__Probe *probe, const Pb__Probe__Exit *exit)
{
	bool is_after_call = exit->kind == EXIT_KIND(HARMLESS_CALL);
	Pb__Probe plain = *probe;
	plain.offset = exit->offset;
	plain.on_return = is_after_call;
	plain.n_exit = 0;
	if (exit->kind != EXIT_KIND(RETURN) && !is_after_call)
		plain.n_argument = 0;
	Pb__Probe *added = probes_add_copy(probes, &plain);
	FOR_EACH(argument, added->argument, added->n_argument) {
		AUTO_FREE char *fetch = (*argument)->fetch;
		(*argument)->fetch = replace(fetch, "$retval", probe->result);
	}
	return added;
}

Pb__Probes *returns_expand(const Pb__Probes *probes)
{
	Pb__Probes *expanded = probes_create();
	FOR_EACH(probe, probes->probe, probes->n_probe) {
		if (!(*probe)->n_exit)
			probes_add_copy(expanded, *probe);
		FOR_EACH(exit, (*probe)->exit, (*probe)->n_exit)
			if (!(*exit)->is_shared && (*exit)->kind == EXIT_KIND(RETURN))
				returns_add_exit(expanded, *probe, *exit);
		FOR_EACH(exit, (*probe)->exit, (*probe)->n_exit) {
			if ((*exit)->is_shared || (*exit)->kind == EXIT_KIND(RETURN))
				continue;
			Pb__Probe__Exit jump = **exit;
			jump.kind = EXIT_KIND(TAIL_CALL);
			Pb__Probe *added = returns_add_exit(expanded, *probe, &jump);
			free(added->event);
			added->event = replace((*probe)->event, RETURN_SUFFIX, "__tail_call");
		}
	}
	return expanded;
}
