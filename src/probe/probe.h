// Resolved probes (Probe in protos/options.proto). Each is one kernel event, with nothing left to
// look up, so it can be saved and installed on a machine that has no symbols or DWARF.
#pragma once

#include "base/buffer.h"
#include "base/failure.h"
#include "options.pb-c.h"

#define SHOWN(how) PB__PROBE__ARGUMENT__SHOWN__##how
#define EXIT_KIND(kind) PB__PROBE__EXIT__KIND__##kind

enum {
	PROBES_MAX = 512, // in one command or session
	PROBE_MAX_EXITS = 512,
	PROBE_TEXT_SIZE = 256, // the bytes that are read of a string that has no NUL
	PROBES_FORMAT_VERSION = 2,
};

// An empty list, which owns its probes. Free it with message_free.
Pb__Probes *probes_create(void);
// Appends an empty probe.
Pb__Probe *probes_add(Pb__Probes *probes);
// Appends a copy.
Pb__Probe *probes_add_copy(Pb__Probes *probes, const Pb__Probe *probe);
// Frees all probes but the first `count`.
void probes_truncate(Pb__Probes *probes, size_t count);

// Appends an argument, which takes ownership of `fetch`. The name is made legal and unique.
Pb__Probe__Argument *probe_add_argument(Pb__Probe *probe, const char *name, char *fetch);
// NULL if there is no such argument, or if `probe` is NULL.
const Pb__Probe__Argument *probe_argument_named(const Pb__Probe *probe, const char *name);
// Turns any text into an identifier that the kernel accepts as the name of a group, an event or an
// argument. The caller frees it.
char *probe_legal_name(const char *text, size_t max_size);

// Checks that the probe is complete, and that its texts are safe to put into a tracefs command. A
// probe from a file or a config must pass this before any other use.
int probe_check(const Pb__Probe *probe, struct failure *err);
// Appends what follows the event's name in a line of kprobe_events or uprobe_events. A uprobe's
// binary is written as `path`.
void probe_write_body(const Pb__Probe *probe, const char *path, struct buffer *out);

// These write and read the file of `probe --save`. Loading appends, and may have appended some
// probes when it fails.
void probes_write_text(const Pb__Probes *probes, struct buffer *out);
int probes_load(Pb__Probes *probes, const char *path, struct failure *err);
