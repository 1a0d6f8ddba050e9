// A standing session's files: naming, creating, finishing and deleting them. quota.h decides how
// many there may be.
//
// A file is called NAME-NUMBER-TIME.pftrace. The number gives the order, since a board's clock may
// be wrong. Until a file is complete and synced, its name also has ".partial" at the end.
//
// Whatever touches the disk does so in a wait (base/worker.h). Only the jobs of one worker may
// change a folder, and others may read its figures.
#pragma once

#include "base/failure.h"
#include "output/disk_reserve.h"
#include "output/output_chain.h"

enum {
	TRACE_FILE_MODE = 0640
};

// An untrusted file is a snapshot that only other users asked for. Its first packet says so.
enum file_class {
	FILE_TRUSTED,
	FILE_UNTRUSTED,
	FILE_CLASSES
};

// A file that is being written. Its packets go to the chain.
struct trace_file {
	struct trace_folder *folder;
	char *name; // the final one, without ".partial"
	int fd, folder_fd;
	bool was_synced;
	struct output_chain chain;
	uint64_t reserved_bytes; // the size of the reserve that the file was made from, or 0
	enum file_class class;
	// For rotation.c.
	struct rotation *rotation;
	uint64_t cut_number; // 0 until it is cut
	struct trace_file *next;
};

enum file_place {
	FILE_IN_PLACE,
	FILE_MOVED,
	FILE_REMOVED,
};

// A finished file.
struct stored_file {
	char *name;
	uint64_t size;
	enum file_class class;
	bool is_marked; // for quota.c, while it chooses what to delete
};

// Several sessions can write into one directory. Each has its own struct, with only its own files.
struct trace_folder {
	// The owner sets these, and zeroes the rest, before trace_folder_init.
	const char *path, *session; // borrowed; `session` is the NAME in the files' names
	uint64_t quota_bytes;
	bool compress;
	struct trace_folder **all; // the list of the process's folders, which may share a disk

	// Set by a flight recorder: the largest size of a snapshot, or 0 for a class that has none.
	uint64_t snapshot_bytes[FILE_CLASSES];

	struct trace_file *open_files; // the oldest first
	struct stored_file *stored;    // the oldest first
	size_t stored_count;
	uint64_t stored_bytes;
	uint64_t last_number; // the highest that has been seen or given out
	uint64_t deleted_count;

	// The disk, as of the last rescan.
	dev_t device;
	uint64_t free_bytes;	  // UINT64_MAX if the file system does not say
	uint64_t padding_bytes;	  // what the stored files' blocks take beyond their sizes
	uint64_t peak_room_bytes; // the most that all our files could have taken; 0 if unknown
	struct disk_reserve reserves[FILE_CLASSES];
	uint64_t spare_bytes[FILE_CLASSES]; // what the last file left unused of its reserve

	struct trace_folder *next; // in *all
};

// Returns a descriptor of the directory for the *at calls, or a negative errno. Creates the
// directory and its parents if need be. Fails if we cannot write there, or if an untrusted user may
// have planted it.
int trace_folder_open(const char *path, struct failure *err);

// Adds the folder to *all.
void trace_folder_init(struct trace_folder *folder);
// Finishes the files that a crash has left, and scans the directory. This comes before all else.
void trace_folder_recover(struct trace_folder *folder);
// No file may be open.
void trace_folder_deinit(struct trace_folder *folder);

// Lists the stored files and measures the disk again, since users take files away.
void trace_folder_rescan(struct trace_folder *folder);
// The size of the stored files, and the most that the open ones can have after a flush.
uint64_t trace_folder_bytes(const struct trace_folder *folder);
uint64_t trace_folder_reserved_bytes(const struct trace_folder *folder);
// Deletes stored[index], and logs that with the reason. The entry goes even if the file does not.
void trace_folder_delete(struct trace_folder *folder, size_t index, const char *reason);

// Creates the next file, from the class's reserve if there is one, and adds it to open_files.
int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      struct failure *err);
// What another program has done to the file or its directory.
enum file_place trace_file_place(const struct trace_file *file);
// Makes what has been flushed survive a power cut. Returns 0 or a negative errno.
int trace_file_sync(struct trace_file *file);
// Flushes the file, gives it its final name and frees the struct. What was written is kept even
// after a failure, but an empty file is removed. Unless `path` is NULL, *path is set to the file's
// path, for the caller to free, or to NULL if no file was safely kept.
int trace_file_finish(struct trace_file *file, char **path, struct failure *err);
// Removes the file and frees the struct.
void trace_file_discard(struct trace_file *file);
