// A listening socket, and who may connect to it.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

// The mode and group of the socket's file. An abstract socket has no file, so the server checks
// each peer against them with listener_admits.
struct socket_access {
	mode_t mode;
	gid_t group; // (gid_t)-1 for our own
};

#define ACCESS_PRIVATE ((struct socket_access){ 0600, (gid_t)-1 })
#define ACCESS_PUBLIC ((struct socket_access){ 0666, (gid_t)-1 })

struct listener {
	int fd;
	char *path;	   // of the file that we made, or NULL
	ino_t inode;	   // of that file, to tell it from one that has replaced it
	bool checks_peers; // the socket is abstract
	struct socket_access access;
};

// Listens on a name of ipc/address.h. Replaces a socket file that nobody listens on, but fails for
// a live one and for any other file.
int listener_open(struct listener *listener, const char *name, struct socket_access access,
		  struct failure *err);
// Listens on a bound socket that was inherited, and takes it on success.
int listener_adopt(struct listener *listener, int fd, struct failure *err);
// Closes the socket, and removes its file if that is still ours.
void listener_close(struct listener *listener);
// Closes this process's copy, and leaves the file to the process that serves it.
void listener_forget(struct listener *listener);
// True if a peer with these ids may connect. Always true where the kernel checks a file's mode.
bool listener_admits(const struct listener *listener, uid_t uid, gid_t gid);
