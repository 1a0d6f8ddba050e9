// Reads the types of type.h from DWARF. Only a build with libdw can include this header.
#pragma once

#include "symbols/libdw.h"

// The type of a variable or member, or the type that a function returns.
struct type dwarf_type_of(struct debug_info *debug, Dwarf_Die *die);
