// The port by which commands reach the standing sessions. Its methods are Status, Snapshot, Reload,
// Start, Stop and Rotate. A second socket can offer Status alone.
#pragma once

#include "ipc/server.h"
#include "recorder/persistent/standing.h"

#define RECORDER_PORT "RecorderPort"
// These follow the consumer socket's name.
#define RECORDER_SOCKET_SUFFIX "-recorder"
#define STATUS_SOCKET_SUFFIX "-status"

// What the port serves. It must outlive the servers, and its worker must have finished by then.
struct recorder_port {
	struct standing *standing;
	struct worker *worker; // for asking the service
	// Asks the owner for a reload.
	void (*reload)(void *context);
	void *context;
	// The owner keeps the rest up to date. Reloads are numbered from 1.
	uint64_t reloads_begun;
	uint64_t applied_reload, refused_reload; // the number of the latest with that result
	struct failure refusal; // why the latest has changed nothing; empty if it has taken effect
	bool is_invalid;	// it was refused for an invalid config
};

// For the caller to free. NULL if the consumer socket is not local.
char *recorder_port_socket_name(const char *consumer_socket, const char *suffix);

// Makes a server, which does not listen yet.
struct server *recorder_port_serve(struct recorder_port *port, bool only_status);
