// What a standing session has in its directory: a list of its files, and the room on their disk.
// trace_file.h writes the files, quota.h decides which to delete, and folder_state.h keeps the
// numbers that must outlast them.
//
// Whatever touches the disk does so in a wait (base/worker.h). Only the jobs of one worker may
// change a folder, and others may read its figures.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"
#include "output/budget.h"
#include "output/disk_reserve.h"
#include "output/file_class.h"
#include "output/folder_access.h"
#include "output/identity.h"
#include "output/output_chain.h"

enum {
	TRACE_FILE_MODE = 0640
};

// A file that is being written. Its packets go to the chain, and trace_file.h has its functions.
struct trace_file {
	struct trace_folder *folder;
	char *path;	  // the final one, without ".partial"
	const char *name; // its last part
	int fd, folder_fd;
	bool was_synced;
	struct output_chain chain;
	uint64_t header_bytes;	 // the size of its mark and its identity
	uint64_t settled_bytes;	 // how much of chain.size the budget has counted
	uint64_t reserved_bytes; // the size of the reserve that the file was made from, or 0
	enum file_class class;
	// For rotation.c.
	struct rotation *rotation;
	uint64_t cut_number; // 0 until it is cut
	struct trace_file *next;
};

// A finished file.
struct stored_file {
	char *name;
	uint64_t size;
	time_t modified_s;
	enum file_class class;
	bool is_marked; // for quota.c, while it chooses what to delete
};

struct stored_files {
	struct stored_file *items; // sorted by name, so a session's oldest comes first
	size_t count;
	uint64_t bytes;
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
	struct budget_share share;     // of which the owner sets only is_flight_recorder

	// Set by a flight recorder: the largest size of a snapshot, or 0 for a class that has none.
	uint64_t snapshot_bytes[FILE_CLASSES];

	struct trace_file *open_files; // the oldest first
	struct stored_files stored;
	// Only if the set has a quota: the directory's traces of sessions that no longer exist.
	struct stored_files orphans;
	uint64_t last_number; // the highest that has been seen or given out
	uint64_t deleted_count, finished_count;
	char *last_finished;	 // the path of a file; NULL before the first
	uint64_t promised_bytes; // the size that the snapshot which is being written will have
	uint64_t prepaid_bytes;	 // see trace_files_prepay
	uint64_t last_write_ns;	 // on the boot clock; 0 before the first

	// The disk, as of the last rescan.
	dev_t device;
	uint64_t free_bytes;	  // UINT64_MAX if the file system does not say
	uint64_t padding_bytes;	  // what the stored files' blocks take beyond their sizes
	uint64_t peak_room_bytes; // the most that all our files could have taken; 0 if unknown
	struct disk_reserve reserves[FILE_CLASSES];
	uint64_t spare_bytes[FILE_CLASSES]; // what the last file left unused of its reserve

	struct trace_folder *next; // in the set
};

// Adds the folder to its set. The first job is then trace_files_recover.
void trace_folder_init(struct trace_folder *folder);
// No file may be open.
void trace_folder_deinit(struct trace_folder *folder);

// Returns a descriptor of the directory, which is not created. A failure need not be checked, as
// the *at calls fail on a negative descriptor. Open it for each use, since users may move it away.
int trace_folder_open(const struct trace_folder *folder);
// Lists the stored files and measures the disk again, since users take files away.
void trace_folder_rescan(struct trace_folder *folder);
// The size of the stored files, and the most that the open ones can have after a flush.
uint64_t trace_folder_bytes(const struct trace_folder *folder);

uint64_t trace_folder_reserved_bytes(const struct trace_folder *folder);
void trace_folder_release_reserves(struct trace_folder *folder);

// Deletes a file of one of the folder's two lists, and logs that with the reason. The entry is
// removed even if the file cannot be.
void trace_folder_delete(struct trace_folder *folder, struct stored_files *list,
			 struct stored_file *file, const char *reason);
