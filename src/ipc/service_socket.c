#include "ipc/service_socket.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/system.h"
#include "base/text.h"
#include "base/users.h"
#include "ipc/address.h"

static struct service_socket choose(const char *variable, const char *android, const char *run,
				    const char *tmp)
{
	const char *name = getenv(variable);
	if (name && *name)
		return (struct service_socket){ name, variable, false };
	if (access(android, F_OK) == 0 || (access("/dev/socket", F_OK) == 0 && system_is_android()))
		name = android;
	else if (access(SERVICE_RUN_FOLDER "/", X_OK) == 0)
		name = run;
	else
		name = tmp;
	return (struct service_socket){ name, variable, true };
}

struct service_socket service_socket_for_producers(void)
{
	return choose("PERFETTO_PRODUCER_SOCK_NAME", "/dev/socket/traced_producer",
		      SERVICE_RUN_FOLDER "/traced-producer.sock", SERVICE_TMP_PRODUCER_SOCKET);
}

struct service_socket service_socket_for_consumers(void)
{
	return choose("PERFETTO_CONSUMER_SOCK_NAME", "/dev/socket/traced_consumer",
		      SERVICE_RUN_FOLDER "/traced-consumer.sock", "/tmp/perfetto-consumer");
}

bool service_socket_is_in_tmp(struct service_socket socket)
{
	return socket.is_default && text_after(socket.name, "/tmp/");
}

// True if any user could have made the socket. Where no folder on its path lets all users write,
// root has chosen who may listen, so any listener is trusted. Android and Debian rely on that to
// run upstream's service as a user of its own.
static bool anyone_could_take(struct service_socket socket)
{
	const char *path = socket.name;
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		AUTO_FREE char *folder = xstrndup(path, (size_t)(slash - path));
		struct stat status;
		if (stat(folder, &status) < 0 || (status.st_mode & S_IWOTH))
			return true;
	}
	return service_socket_is_in_tmp(socket);
}

int service_socket_connect(struct service_socket socket, struct failure *err)
{
	AUTO_CLOSE int fd = address_connect(socket.name, err);
	if (fd < 0 || !socket.is_default || !anyone_could_take(socket))
		return take_fd(&fd);
	struct ucred listener;
	socklen_t size = sizeof(listener);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &listener, &size) < 0)
		return fail(err, errno, "cannot tell who listens on %s", socket.name);
	if (user_is_trusted(listener.uid))
		return take_fd(&fd);
	AUTO_FREE char *user = user_describe(listener.uid);
	failure_set(err, 0,
		    "refused the service on %s, which user %s runs; start one of your own, or name "
		    "that socket in %s to trust it",
		    socket.name, user, socket.variable);
	return -EPERM;
}
