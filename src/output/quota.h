// Keeps a standing session's files within quota_kb and within their disk, by deleting the oldest.
//
// - A disk that is smaller than the quota acts as a quota, but never costs the newest file. The
//   disk's size is taken to be the most room that our files have had there, so another program that
//   fills the disk causes no deletion.
// - An untrusted snapshot is deleted for any newer file, but a trusted file never for an untrusted
//   one. The trusted files leave a part of the quota free, so that untrusted ones always find room.
// - Where the directory has a quota too, the traces of sessions that no longer exist go for it.
// - Nothing is deleted unless that makes enough room.
#pragma once

#include "output/trace_folder.h"

// The bytes that the session's files may take on their disk, as of the last rescan. UINT64_MAX if
// that is unknown.
uint64_t quota_disk_limit(const struct trace_folder *folder);

// Deletes what is over a quota now, as after that has been lowered.
void quota_enforce(struct trace_folder *folder);
// Makes room for one more packet in an open, trusted file. False if the quota cannot take it.
bool quota_make_room_for_packet(struct trace_folder *folder, size_t packet_size);

// True if a snapshot of that size fits both the quota and the disk's free space, once the files
// that may go for it are deleted. Deletes nothing.
bool quota_has_room(struct trace_folder *folder, uint64_t size, enum file_class class);
// Deletes those files, if quota_has_room is true. The size counts against the directory's quota
// until trace_files_settle.
void quota_make_room(struct trace_folder *folder, uint64_t size, enum file_class class);

// Reserves disk space for the next snapshot of each class. A reserve takes at most a quarter of
// what is free, or else what the last snapshot left of its reserve, which on a full disk is all
// that there is. False if a later call may get more.
bool quota_reserve(struct trace_folder *folder);
