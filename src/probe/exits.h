// Finds the instructions at which the calls of a program's function end.
//
// The kernel's return probe replaces the return address on the stack. That breaks whatever reads
// the stack or moves it: exceptions, panics, Go's runtime, coroutines, backtrace and dlopen. Any
// function can have such code below it, through a callback or a signal. So %return goes on these
// exits, where it changes nothing that the program can see.
#pragma once

#include "probe/probe.h"
#include "probe/target.h"

// Probe.Exit in protos/options.proto explains the kinds.
struct function_exit {
	uint64_t address;
	Pb__Probe__Exit__Kind kind;
	bool is_shared;
};

// A zeroed struct is empty.
struct exits {
	struct function_exit *items;
	size_t count;
	bool loops; // the function jumps to its own first instruction
	bool has_calls;
};

void exits_deinit(struct exits *exits);
// Fails, with the reason, unless it can prove that each exit is an instruction. A probe on a
// conditional return cannot tell whether it is taken. If a function that has one calls nothing, the
// kernel's return probe is safe, so this succeeds without exits.
int exits_find(struct target *target, const struct symbol *function, struct exits *exits,
	       struct failure *err);
// Adds the places in the same file that run when an exception or a panic is caught.
void exits_add_catch(struct target *target, const struct symbol *function, struct exits *exits);
