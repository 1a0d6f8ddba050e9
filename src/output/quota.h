// Keeps a standing session's files within quota_kb and within their disk, by deleting the oldest.
//
// - A disk that is smaller than the quota acts as one, but the newest file is spared. What counts
// is
//   the most room that our files have had there, so another program that fills it deletes nothing.
// - Untrusted snapshots give way only to newer files, and no trusted file ever gives way to them.
// So
//   that they always find room, the trusted ones leave a part of the quota free.
// - Nothing is deleted unless that makes the room.
#pragma once

#include "output/trace_folder.h"

// What the session's files can have on their disk, as of the last rescan. UINT64_MAX if unknown.
uint64_t quota_disk_limit(const struct trace_folder *folder);

// For a file that grows packet by packet. False if the quota cannot take the packet.
bool quota_make_room_for_packet(struct trace_folder *folder, size_t packet_size);

// For a snapshot, whose size is known. These also ask whether the disk has that much free.
bool quota_has_room(struct trace_folder *folder, uint64_t size, enum file_class class);
void quota_make_room(struct trace_folder *folder, uint64_t size, enum file_class class);

// Sets room aside for the next snapshot of each class. It takes at most a quarter of what is free,
// or what the last snapshot left of its reserve, which on a full disk is all that there is. False
// if a later call may get more.
bool quota_reserve(struct trace_folder *folder);
