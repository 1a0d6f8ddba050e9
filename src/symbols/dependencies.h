// Finds the libraries that a program has or will have, without running it.
#pragma once

#include "base/string_list.h"

// Adds the binary to `paths`, and each library that the dynamic linker would load with it in our
// environment. Every path is a real one, and is listed once. What is no ELF file is left out.
void dependencies_add(const char *binary, struct strings *paths);
// Adds all that is mapped by the processes that now run the program, such as their plug-ins.
void dependencies_add_mapped(const char *program, struct strings *paths);
