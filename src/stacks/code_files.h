// The files that sampled processes run, with the unwinding rule and the function's name for each
// address that has been asked for. All processes share one code_file for one file.
#pragma once

#include "base/map.h"
#include "stacks/rule.h"
#include "symbols/elf_file.h"

// Tells a file from all others, and from what it has held before.
struct file_identity {
	uint64_t device, inode, change_ns;
};

struct code_file {
	uint64_t id; // never used again
	char *path;
	struct buffer build_id;	  // may be empty
	struct elf_segment *code; // none if the file could not be read, or is no ELF file
	size_t code_count;

	struct file_identity identity;
	unsigned users;
	uint64_t used_ns;
	struct file_contents *contents; // NULL until they are needed, and after they are dropped
};

// Set the first three members, and zero the rest.
struct code_files {
	// Holds the identity of the file that is being parsed, and is zeroed after that. If the
	// parsing crashes or is ended by SIGALRM, another process can see here which file it was.
	volatile struct file_identity *parsed;
	const struct file_identity *banned; // files that are not to be read
	size_t banned_count;

	uint64_t now_ns; // the caller keeps it current
	struct code_file **items;
	size_t count;
	struct map by_identity;
	struct code_file *vdso; // this program's own; NULL until it is needed, and then kept
	uint64_t last_id;
};

enum {
	CODE_FILES_PARSE_TIMEOUT_S = 10
};

void code_files_deinit(struct code_files *files);

// Each gives a file that the caller must release. `where` is a path by which it can be opened, and
// `path` is the one to show. With NULL for `where`, the file has only its path.
struct code_file *code_files_open(struct code_files *files, const char *where, const char *path);
struct code_file *code_files_open_vdso(struct code_files *files);

static inline struct code_file *code_file_share(struct code_file *file)
{
	file->users++;
	return file;
}

static inline void code_file_release(struct code_file *file)
{
	file->users--;
}

// What is known of one address. The pointers last until the file is next asked or trimmed.
struct code_site {
	const struct rule *rule;
	const char *name; // may be NULL
};

// `address` is the file's own, and `is_return` says that it is one less than a return address.
// False if the file has to be read for that, and is not open.
bool code_file_recall(struct code_files *files, struct code_file *file, uint64_t address,
		      bool is_return, struct code_site *site);
// The same, but it opens the file at `where`. If that is NULL or another file by now, the site has
// no rule and no name.
struct code_site code_file_read(struct code_files *files, struct code_file *file, const char *where,
				uint64_t address, bool is_return);

// Closes all files, so that they can be deleted and unmounted. While more than `kept_bytes` are in
// use, drops what has been read of those that were last used before `unused_since_ns`.
void code_files_trim(struct code_files *files, size_t kept_bytes, uint64_t unused_since_ns);
