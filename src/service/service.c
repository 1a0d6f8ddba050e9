#include "service/service.h"

#include "service/consumer_calls.h"
#include "service/producer_calls.h"
#include "service/session.h"
#include "service/session_file.h"
#include "service/triggers.h"

struct service *service_create(uv_loop_t *loop, const struct service_settings *settings)
{
	memory_keep_for_reuse();
	struct service *service = xmalloc(sizeof(*service));
	*service = (struct service){
		.loop = loop,
		.settings = *settings,
		.producer_server = server_create(loop, &producer_calls, service),
		.consumer_server = server_create(loop, &consumer_calls, service),
	};
	return service;
}

void service_destroy(struct service *service)
{
	// Producers go first, because disconnecting them scrapes what they have not committed.
	// Consumers go last, so that they are told why their sessions end.
	server_destroy(service->producer_server);
	FOR_EACH_LINKED(session, service->sessions) {
		session_file_write_last(session);
		session_destroy(session, "the service is shutting down");
	}
	server_destroy(service->consumer_server);
	triggers_free_history(service);
	free(service);
}

void service_set_buffer_limit(struct service *service, uint64_t bytes)
{
	service->settings.max_buffer_bytes = bytes;
}

struct server *service_producer_server(struct service *service)
{
	return service->producer_server;
}

struct server *service_consumer_server(struct service *service)
{
	return service->consumer_server;
}
