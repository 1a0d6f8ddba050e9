// The set of data sources that a producer is running, and the service's commands to them.
#pragma once

#include "producer/source.h"
#include "producer_port.pb-c.h"

// Creates the shared state of each type. `types` ends with NULL, and is borrowed. The host must not
// move afterwards.
void sources_init(struct source_host *host, uv_loop_t *loop, const struct source_type *const *types,
		  const struct source_settings *settings);
// All sources must have been stopped.
void sources_deinit(struct source_host *host);

// Registers every type with the service at host->port.
void sources_register(const struct source_host *host);

// Creates a source with a copy of the config, unless the id is in use. An unknown name, or one
// source too many, is logged and ignored.
void sources_setup(struct source_host *host, uint64_t id, const Pb__DataSourceConfig *config);

// The same for a trial, which is over when this returns. Adds the source's outcomes.
void sources_try(struct source_host *host, const Pb__DataSourceConfig *config,
		 struct outcomes *outcomes);

// A start, a flush and a stop are confirmed to the service once they are done, which may be later.
// For an id that is not set up, that is at once.
void sources_start(struct source_host *host, uint64_t id);
void sources_flush(struct source_host *host, const Pb__GetAsyncCommandResponse__Flush *command);
void sources_clear(struct source_host *host, uint64_t id);
void sources_stop(struct source_host *host, uint64_t id); // also destroys the source
// Calls back when no source is left, which may be at once. Until then none is set up.
void sources_stop_all(struct source_host *host, void (*on_all_stopped)(void *context),
		      void *context);

// Remembers which sessions are running, so that their later sources get was_interrupted. If none
// is, the sessions of an earlier interruption stay remembered.
void sources_mark_interrupted(struct source_host *host);
