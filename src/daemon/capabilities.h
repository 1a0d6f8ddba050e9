// Each long-running process gives up, for good, the capabilities that its job does not need.
#pragma once

// They keep what they have of these, and gain nothing.
void capabilities_keep_for_producer(const char *tracefs_path);
// For the service and the recorder, which write traces wherever root says, and under sudo give
// them to the user who ran it.
void capabilities_keep_for_files(void);
