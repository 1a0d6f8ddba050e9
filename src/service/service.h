// The trace service: takes data from producers into the buffers of sessions, and hands it to
// consumers. It has no timer while there is no session.
#pragma once

#include <stdint.h>
#include <uv.h>

#include "ipc/server.h"
#include "service/settings.h"

struct service;

struct service *service_create(uv_loop_t *loop, const struct service_settings *settings);
// Sessions that write into a file write what their buffers hold.
void service_destroy(struct service *service);

// For giving them sockets.
struct server *service_producer_server(struct service *service);
struct server *service_consumer_server(struct service *service);
