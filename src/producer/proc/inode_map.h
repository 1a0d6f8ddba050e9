// linux.inode_file_map: finds the paths of the inodes that the session's events mention.
#pragma once

#include "producer/source.h"

extern const struct source_type inode_map_source;
