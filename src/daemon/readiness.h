// Going into the background, and telling whoever started the daemon that it is ready.
#pragma once

#include "base/failure.h"

// Returns only in a detached child, which logs to syslog, or with a failure to create that child.
// The parent shows the child's log until the child is ready, then prints its pid and exits. If the
// child ends first, the parent exits with the child's status.
int daemon_detach(struct failure *err);

// Has that parent print the pid and exit with this status, unless it has done so already.
void daemon_release_parent(char status);

// Sends a line such as "WATCHDOG=1" to systemd, if it listens. A failure is logged.
void daemon_tell_systemd(const char *line);

// Reports readiness to the parent that daemon_detach left waiting, and to systemd if it listens.
// The call may be repeated. A failure is logged.
void daemon_notify_manager(void);

// Does the same. In addition, if the environment variable holds the number of a descriptor, writes
// "1" to that descriptor and closes it, as upstream's daemons do.
void daemon_notify(const char *variable);
