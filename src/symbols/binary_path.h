// Finds a program or library from the name that a user gives it.
#pragma once

#define USUAL_LIBRARY_FOLDERS \
	"/usr/local/lib:/lib64:/usr/lib64:/lib:/usr/lib:/system/lib64:/system/lib"
#define LIBRARY_PATH_SEPARATORS ":;" // of $LD_LIBRARY_PATH

// `name` is a path, a command, or a library as in "c", "libc" or "libc.so.6". The search goes
// through the working directory, $PATH, $LD_LIBRARY_PATH, the folders of our own libraries, the
// usual folders, and last the mappings of all processes.
//
// Returns a path for the caller to free, or NULL if nothing is found. A name with a slash is always
// accepted, even if there is no such file.
char *binary_find(const char *name);
// The same for a command, which is looked for only as execvp does.
char *binary_find_command(const char *name);
