// linux.inode_file_map: finds the paths of the inodes that the session's events mention.
//
// Linux cannot look up a path by its inode, so this source walks the device's files, in batches.
#pragma once

#include "producer/source.h"

extern const struct source_type inode_map_source;
