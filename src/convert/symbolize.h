// Adds names, inlined functions and lines to a trace's stacks, from files on this machine. A file
// is used only for the frames that have its build id.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"
#include "reader/stack_table.h"
#include "wire/sink.h"

// Searches the folders, with all below them, and writes ModuleSymbols packets. Logs which files it
// has not found.
int symbolize(const struct stack_table *table, const struct strings *folders,
	      struct packet_sink *sink, struct failure *err);
