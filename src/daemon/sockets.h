// The sockets that `traceferry service` listens on, as its environment and options name them.
#pragma once

#include "ipc/listener.h"
#include "ipc/service_socket.h"
#include "service/service.h"

// The environment variables in which Android's init passes sockets.
#define INIT_PRODUCER_SOCKET "ANDROID_SOCKET_traced_producer"
#define INIT_CONSUMER_SOCKET "ANDROID_SOCKET_traced_consumer"
#define INIT_RECORDER_SOCKET INIT_CONSUMER_SOCKET "_recorder"

struct socket_permissions {
	struct socket_access producer, consumer;
};

// Anyone may connect as a producer, and only our own user as a consumer.
#define DEFAULT_PERMISSIONS ((struct socket_permissions){ ACCESS_PUBLIC, ACCESS_PRIVATE })

// Parses PRODUCER_GROUP:PRODUCER_MODE:CONSUMER_GROUP:CONSUMER_MODE. A group is a name or a number,
// and a mode is octal.
int socket_permissions_parse(const char *text, struct socket_permissions *out, struct failure *err);

struct service_sockets {
	struct listener *producers;
	size_t producer_count;
	struct listener consumer;
	struct service_socket for_consumers; // the name under which consumers find the service
	bool made_folder; // we created SERVICE_RUN_FOLDER, and remove it when the sockets close
};

// Opens the sockets, or adopts those that Android's init has passed. Also raises the process's
// limit of descriptors. Whatever the outcome, service_sockets_close must follow.
int service_sockets_open(struct service_sockets *sockets,
			 const struct socket_permissions *permissions, struct failure *err);
void service_sockets_close(struct service_sockets *sockets);

// Adopts the socket that init has passed in that environment variable.
int service_sockets_adopt(struct listener *listener, const char *variable, struct failure *err);

// Gives the listeners to the service, which starts to accept connections.
void service_sockets_hand_over(struct service_sockets *sockets, struct service *service);

// Closes this process's copies but keeps the sockets' files, for a parent whose child serves them.
void service_sockets_forget(struct service_sockets *sockets);
