// Carries a session's persistent ftrace instance across a panic or a watchdog reset.
//
//   boot 1   the session starts --> armed_boot_save --> .INSTANCE.boot      formats and identity
//            the kernel panics                          .INSTANCE.boot-symbols
//   boot 2   armed_boot_rescue:  the pages --> appended to .INSTANCE.boot --> a trace file
//
// Reading a page erases it in the kernel, so each batch is synced before the next is read. A
// session that ends in good order removes both files. All these functions run in jobs of the
// session's worker, and do nothing for a plan without a persistent instance.
#pragma once

#include "output/trace_folder.h"
#include "recorder/persistent/standing_plan.h"

// Writes the files. Call it once the events are enabled.
int armed_boot_save(const struct tracefs *top, const struct standing_plan *plan,
		    struct trace_folder *folder, struct failure *err);
// Removes the files, unless they are from another boot.
void armed_boot_forget(const struct standing_plan *plan);

// If an earlier boot has left the files, makes a trace of its events and removes them.
// After a failure the pages are still in the kernel or in the file, and the session must not start.
int armed_boot_rescue(const struct tracefs *top, const struct standing_plan *plan,
		      struct trace_folder *folder, struct failure *err);
