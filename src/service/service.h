// The trace service: takes data from producers into the buffers of sessions, and hands it to
// consumers. No timer runs while there is no session. model.h shows the objects inside.
#pragma once

#include <stdint.h>
#include <uv.h>

#include "ipc/server.h"
#include "service/settings.h"

struct service;

struct service *service_create(uv_loop_t *loop, const struct service_settings *settings);
// Disconnects all peers and ends all sessions. Those with a file first write what their buffers
// hold.
void service_destroy(struct service *service);

// Applies to later sessions and clones.
void service_set_buffer_limit(struct service *service, uint64_t bytes);

// The service owns its two servers. They have no sockets until the caller gives them some.
struct server *service_producer_server(struct service *service);
struct server *service_consumer_server(struct service *service);
