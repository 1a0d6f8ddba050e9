// IPC frames from two producers and two consumers, into a whole service.
//
// Input: parts. Each starts with a byte that picks the connection and a manner of wires.h.
#include <fcntl.h>

#include "base/cleanup.h"
#include "service/service.h"
#include "service/session_file.h"
#include "support/fuzz.h"
#include "support/wires.h"

enum {
	PRODUCERS = 2,
	MAX_BUFFER_BYTES = 64 << 20
};

// The linker's --wrap sends the calls of session_file_open here. Given a descriptor, it refuses an
// output_path, so the input cannot name a file.
__typeof__(session_file_open) __wrap_session_file_open, __real_session_file_open;

int __wrap_session_file_open(struct session *session, int fd, session_file_done *on_done,
			     struct failure *err)
{
	if (fd < 0)
		fd = open(fuzz_file(NO_BYTES), O_RDWR | O_CLOEXEC);
	REQUIRE(fd >= 0);
	return __real_session_file_open(session, fd, on_done, err);
}

bool fuzz_one(struct span input)
{
	AUTO(wires_deinit) struct wires wires;
	wires_init(&wires);
	struct service *service = service_create(
		&wires.loop, &(struct service_settings){ .max_buffer_bytes = MAX_BUFFER_BYTES });
	while (input.size) {
		struct span step = fuzz_take_part(&input);
		uint8_t choice = fuzz_take_byte(&step);
		size_t index = choice % ARRAY_SIZE(wires.ends);
		if (wires.ends[index] < 0)
			server_adopt(index < PRODUCERS ? service_producer_server(service)
						       : service_consumer_server(service),
				     wires_connect(&wires, index), 0);
		wires_step(&wires, index, choice / ARRAY_SIZE(wires.ends) % MANNER_COUNT, step);
	}
	bool has_started_source = service->last_instance_id;
	service_destroy(service);
	return has_started_source;
}
