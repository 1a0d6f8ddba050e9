// The sockets that `traceferry service` listens on, as its environment and options name them.
#pragma once

#include "ipc/listener.h"
#include "ipc/service_socket.h"
#include "service/service.h"

struct socket_permissions {
	struct socket_access producer, consumer;
};

// Anyone may offer data, and only our own user may ask for it.
#define DEFAULT_PERMISSIONS ((struct socket_permissions){ ACCESS_PUBLIC, ACCESS_PRIVATE })

// PRODUCER_GROUP:PRODUCER_MODE:CONSUMER_GROUP:CONSUMER_MODE
int socket_permissions_parse(const char *text, struct socket_permissions *out, struct failure *err);

struct service_sockets {
	struct listener *producers;
	size_t producer_count;
	struct listener consumer;
	struct service_socket for_consumers;
	bool made_folder; // SERVICE_RUN_FOLDER, which then goes with the service
};

// Whatever the outcome, service_sockets_close must follow.
int service_sockets_open(struct service_sockets *sockets,
			 const struct socket_permissions *permissions, struct failure *err);
void service_sockets_close(struct service_sockets *sockets);
void service_sockets_hand_over(struct service_sockets *sockets, struct service *service);
// For a process whose child has taken them over.
void service_sockets_forget(struct service_sockets *sockets);
