// Gives a finished file its final name in a way that survives a power cut.
#pragma once

enum on_sync_failure {
	SYNC_FAILURE_KEEPS_OLD_NAME, // for a rename that may replace a good file
	SYNC_FAILURE_STILL_RENAMES,  // for a new name, where a doubtful file is better than none
};

// Syncs the open file `fd`, renames it within its folder, and syncs the folder. Returns 0 or a
// negative errno. A failed sync of the file is returned under either policy.
int sync_and_rename(int fd, int folder_fd, const char *old_name, const char *new_name,
		    enum on_sync_failure policy);
