// A standing session's files: naming, creating, finishing and deleting them. quota.h decides how
// many there may be.
//
// A file is NAME-NUMBER-TIME.pftrace. The number orders them, since a board's clock may not. Until
// it is synced and complete, its name ends in ".partial".
#pragma once

#include "base/failure.h"
#include "output/disk_reserve.h"
#include "output/output_chain.h"

enum {
	TRACE_FILE_MODE = 0640
};

// An untrusted file is a snapshot that only other users asked for. It says so in its first packet.
enum file_class {
	FILE_TRUSTED,
	FILE_UNTRUSTED,
	FILE_CLASSES
};

struct trace_file {
	struct trace_folder *folder;
	char *name; // the one that it gets in the end
	int fd;
	struct output_chain chain;
	uint64_t reserved_bytes; // on the disk, when it was created
	enum file_class class;
	struct trace_file *next;
};

struct stored_file {
	char *name;
	uint64_t size;
	enum file_class class;
	bool is_marked; // quota.c's mark while it plans
};

struct trace_folder {
	const char *path, *session; // borrowed
	uint64_t quota_bytes;
	bool compress;
	struct trace_folder **all; // the list of the process's folders, which may share a disk
	// For a flight recorder: the size of a snapshot, if the class can have any.
	uint64_t snapshot_bytes[FILE_CLASSES];

	struct trace_file *open_files; // the oldest first
	struct stored_file *stored;    // likewise
	size_t stored_count;
	uint64_t stored_bytes, last_number, deleted_count;

	// The disk, as of the last rescan.
	dev_t device;
	uint64_t free_bytes;	  // UINT64_MAX if it does not say
	uint64_t padding_bytes;	  // that the stored files take beyond their sizes
	uint64_t peak_room_bytes; // that our files have had on it; 0 if unknown
	struct disk_reserve reserves[FILE_CLASSES];
	uint64_t spare_bytes[FILE_CLASSES]; // that the last file has left of its reserve
	struct trace_folder *next;
};

// Makes the folder, and those above it, if need be. Gives a descriptor for the *at calls.
int trace_folder_open(const char *path, struct failure *err);

// Set the first five fields and zero the rest. This finishes the files that a crash has left.
void trace_folder_init(struct trace_folder *folder);
// No file may be open.
void trace_folder_deinit(struct trace_folder *folder);
// Looks again at what is there, since users take files away.
void trace_folder_rescan(struct trace_folder *folder);
// Of the stored and the open files.
uint64_t trace_folder_bytes(const struct trace_folder *folder);
uint64_t trace_folder_reserved_bytes(const struct trace_folder *folder);
// Deletes a stored file, and logs that with the reason.
void trace_folder_delete(struct trace_folder *folder, size_t index, const char *reason);

// The file takes the class's reserve, if there is one.
int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      struct failure *err);
// Frees the file. What was written is kept, also after a failure; a file with nothing is removed.
// `path`, unless NULL, gets the path of the file that was kept, to free, or NULL.
int trace_file_finish(struct trace_file *file, char **path, struct failure *err);
// Frees the file and removes it.
void trace_file_discard(struct trace_file *file);
