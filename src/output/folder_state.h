// Keeps a session's last file number and the day's budget in the hidden file .NAME.state, whose
// format is protos/folder_state.proto. These functions are for the jobs of the folder's worker.
#pragma once

#include "output/trace_folder.h"

// Reads the state file `name`, which may be that of any session, even of one that is gone: each
// holds the budget of the whole device. A file that another user may have written is ignored.
void folder_state_restore(struct trace_folder *folder, int folder_fd, const char *name);
// Does nothing if the session has never had a file. With `is_last`, for the session's end, it saves
// exactly what has been spent, and no margin for a crash. A failure is not reported, since the
// writes of the trace then fail too.
void folder_state_save(struct trace_folder *folder, bool is_last);
// Calls budget_spend, and saves the state if that asks for it.
void folder_state_charge(struct trace_folder *folder, int64_t bytes);
