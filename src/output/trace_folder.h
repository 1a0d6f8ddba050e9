// A standing session's files: naming, creating, finishing and deleting them. quota.h decides how
// many there may be.
//
// Whatever touches the disk does so in a wait (base/worker.h). Only the jobs of one worker may
// change a folder, and others may read its figures.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"
#include "output/budget.h"
#include "output/disk_reserve.h"
#include "output/folder_access.h"
#include "output/identity.h"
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
	char *path;	  // the final one, without ".partial"
	const char *name; // its last part
	int fd, folder_fd;
	bool was_synced;
	struct output_chain chain;
	uint64_t beginning_bytes; // see trace_folder_begin_trace
	uint64_t settled_bytes;	  // of the chain's, which the budget has counted
	uint64_t reserved_bytes;  // the size of the reserve that the file was made from, or 0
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
	time_t modified_s;
	enum file_class class;
	bool is_marked; // for quota.c, while it chooses what to delete
};

// What all the sessions of a process have in common. The owner sets all but the list.
struct folder_set {
	struct trace_folder *folders; // which may share a disk
	struct budget budget;
	uint64_t quota_bytes;	 // for all the traces in one directory; 0 for none
	gid_t group;		 // of the files, or NO_GROUP
	struct strings sessions; // DIRECTORY/NAME of each in the config, running or not
};

// Several sessions can write into one directory. Each has its own struct, with only its own files.
struct trace_folder {
	// The owner sets these, and zeroes the rest, before trace_folder_init.
	const char *path, *session; // borrowed; `session` is the NAME in the files' names
	uint64_t quota_bytes;
	struct trace_encoding encoding; // the filter is borrowed
	struct folder_set *set;
	struct file_identity identity; // without the number and the trigger
	struct budget_share share;     // only is_for_crashes

	// Set by a flight recorder: the largest size of a snapshot, or 0 for a class that has none.
	uint64_t snapshot_bytes[FILE_CLASSES];

	struct trace_file *open_files; // the oldest first
	struct stored_file *stored;    // the oldest first
	size_t stored_count;
	uint64_t stored_bytes;
	uint64_t last_number; // the highest that has been seen or given out
	uint64_t deleted_count;
	// Only if the set has a quota: the directory's traces of sessions that no longer exist.
	struct stored_file *orphans;
	size_t orphan_count;
	uint64_t orphan_bytes;
	uint64_t promised_bytes; // the size that the snapshot which is being written will have
	uint64_t advanced_bytes; // that the budget has been charged since the last settling
	uint64_t last_write_ns;	 // on the boot clock; 0 before the first
	uint64_t finished_count;
	char *last_finished; // the path of a file; NULL before the first

	// The disk, as of the last rescan.
	dev_t device;
	uint64_t free_bytes;	  // UINT64_MAX if the file system does not say
	uint64_t padding_bytes;	  // what the stored files' blocks take beyond their sizes
	uint64_t peak_room_bytes; // the most that all our files could have taken; 0 if unknown
	struct disk_reserve reserves[FILE_CLASSES];
	uint64_t spare_bytes[FILE_CLASSES]; // what the last file left unused of its reserve

	struct trace_folder *next; // in the set
};

// Adds the folder to its set.
void trace_folder_init(struct trace_folder *folder);
// Takes up the last run's numbers and budget, finishes the files that a crash has left, and scans
// the directory. This comes before all else.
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
// The same for the oldest orphan. There must be one.
void trace_folder_delete_orphan(struct trace_folder *folder);

// Charges the budget for bytes that are about to be written.
void trace_folder_spend(struct trace_folder *folder, uint64_t bytes);
// Puts what the open files have really taken in place of those charges. They must be flushed.
void trace_folder_settle(struct trace_folder *folder);
// Writes the last number and the budget to the disk, unless the session has never had a file.
// `is_last` is for the session's end.
void trace_folder_save_state(struct trace_folder *folder, bool is_last);

// Appends the packets with which the next file will begin. They are never compressed. `trigger` may
// be NULL.
void trace_folder_begin_trace(const struct trace_folder *folder, enum file_class class,
			      const char *trigger, struct buffer *trace);
// Creates the next file, from the class's reserve if there is one, and adds it to open_files.
int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      const char *trigger, struct failure *err);
// What another program has done to the file or its directory.
enum file_place trace_file_place(const struct trace_file *file);
// Makes what has been flushed survive a power cut. Returns 0 or a negative errno.
int trace_file_sync(struct trace_file *file);
// Flushes the file, gives it its final name and frees the struct. What was written is kept even
// after a failure, but a file with only its beginning is removed. Unless `path` is NULL, *path is
// set to the file's path, for the caller to free, or to NULL if no file was safely kept.
int trace_file_finish(struct trace_file *file, char **path, struct failure *err);
// Removes the file and frees the struct.
void trace_file_discard(struct trace_file *file);
