// Probes on dlopen, dlmopen and dlclose, in every C library that is in use.
//
// A return probe would replace the return address, by which glibc finds the caller's RUNPATH. So
// the results are read by plain probes on the functions' return instructions.
#pragma once

#include "account/outcome.h"
#include "base/string_list.h"
#include "probe/probe.h"

// Appends the probes, and adds a message to `problems` for each library that cannot be probed.
//
// Each probe's title is its function's name. An entry has the function's arguments, and has
// `function` set if the exits are probed too. An exit has the argument "result". For dlopen and
// dlmopen it also has "base", the object's load address, and with glibc "namespace".
void loader_add_probes(Pb__Probes *probes, struct outcomes *problems);
