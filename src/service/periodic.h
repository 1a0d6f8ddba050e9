// What a started session does at the intervals that its config sets: flush its data sources, have
// them clear their incremental state, and write its buffers into its file.
#pragma once

#include "service/model.h"

// Creates the session's timers. They do not run before periodic_start.
void periodic_init(struct session *session);
void periodic_deinit(struct session *session);

void periodic_start(struct session *session);
void periodic_stop(struct session *session);
// Sets the time of the next clear by the latest config. Call this when that has changed.
void periodic_schedule_clear(struct session *session);
