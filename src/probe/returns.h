// A probe on the return of a program's function. It lists the function's exits, and becomes a plain
// probe at each when it is installed.
#pragma once

#include "base/string_list.h"
#include "probe/probe.h"
#include "probe/target.h"

// Sets the probe's exits. Fails, with the reason, if the return cannot be probed without risk.
int returns_set_exits(struct target *target, const struct symbol *function, Pb__Probe *probe,
		      struct strings *notices, struct failure *err);

// Version 1 of saved probes has no exits. This sets them, if the binary is there and is of the
// probe's build. If it is not, the probe cannot be installed either.
int returns_upgrade(Pb__Probe *probe, struct strings *notices, struct failure *err);

// Appends the probe for one exit. It has the arguments only where the result is there to be read.
Pb__Probe *returns_add_exit(Pb__Probes *probes, const Pb__Probe *probe,
			    const Pb__Probe__Exit *exit);
// A copy of the list for `probe --add`, in which each probe that has exits is replaced by plain
// ones: the event NAME__return at its return instructions, and NAME__tail_call at its jumps. The
// sites of one event follow each other. Shared exits are left out, since without the timeline
// nothing can tell whose call they end.
Pb__Probes *returns_expand(const Pb__Probes *probes);
