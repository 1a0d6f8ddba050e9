// Turns a value into a probe's arguments.
#pragma once

#include "base/string_list.h"
#include "probe/probe.h"
#include "probe/values/value.h"

// `cast` is the type that the user asked for, or NULL. A structure becomes an argument for each
// member, NAME_MEMBER, and a member that cannot be read gets a notice.
int fetch_add_value(struct value value, const char *name, const char *cast, Pb__Probe *probe,
		    struct strings *notices, struct failure *err);
