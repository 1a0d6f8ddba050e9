// Perfetto's socket names: "@abstract", "vsock://CID:PORT", "HOST:PORT", "[IPV6]:PORT" or a path.
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

#include "base/failure.h"

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_un local;
		struct sockaddr_vm vsock;
		struct sockaddr_storage storage;
	};
	socklen_t size;
};

bool address_is_path(const char *name);
bool address_is_local(const char *name); // a path or an abstract name
// -EINVAL if the name is malformed, -EHOSTUNREACH if its host is unknown. Looking up a host blocks.
int address_parse(const char *name, struct address *out, struct failure *err);

// Blocks for up to 2 s. Returns a connected, non-blocking socket, or a negative errno: those of
// address_parse, or of connecting.
int address_connect(const char *name, struct failure *err);
