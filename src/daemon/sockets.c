#include "daemon/sockets.h"

#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"
#include "ipc/address.h"

enum {
	WANTED_DESCRIPTORS = 4096 // two for each peer, and the sessions' files
};

static int parse_access(const char *group, const char *mode, struct socket_access *out,
			struct failure *err)
{
	unsigned long bits = strtoul(mode, NULL, 8);
	if (!text_only_has(mode, "01234567") || bits > 0777)
		return refuse(err, "\"%s\" is no octal mode, such as 0660", mode);
	out->mode = (mode_t)bits;
	return group_parse(group, &out->group, err);
}

int socket_permissions_parse(const char *text, struct socket_permissions *out, struct failure *err)
{
	AUTO_FREE char *copy = xstrdup(text);
	char *rest = copy, *parts[4];
	FOR_EACH(part, parts, ARRAY_SIZE(parts))
		*part = strsep(&rest, ":");
	if (!parts[3] || rest)
		return refuse(err,
			      "socket permissions are PRODUCER_GROUP:MODE:CONSUMER_GROUP:MODE, not "
			      "\"%s\"",
			      text);
	int result = parse_access(parts[0], parts[1], &out->producer, err);
	if (result < 0)
		return result;
	return parse_access(parts[2], parts[3], &out->consumer, err);
}

int service_sockets_adopt(struct listener *listener, const char *variable, struct failure *err)
{
	uint64_t number;
	if (!text_to_u64(or_empty(getenv(variable)), &number) || number > INT_MAX)
		return refuse(err, "%s must be the number of a descriptor", variable);
	return listener_adopt(listener, (int)number, err);
}

static int open_named(struct listener *listener, const char *name, struct socket_access access,
		      struct failure *err)
{
	int result = listener_open(listener, name, access, err);
	if (result == 0 && !address_is_local(name))
		log_warning("%s is open to whoever can reach it, without authentication", name);
	return result;
}

static void raise_descriptor_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < WANTED_DESCRIPTORS) {
		limit.rlim_cur = MIN(limit.rlim_max, WANTED_DESCRIPTORS);
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int adopt_from_init(struct service_sockets *sockets, struct failure *err)
{
	sockets->for_consumers = service_socket_for_consumers();
	int result = service_sockets_adopt(&sockets->consumer, INIT_CONSUMER_SOCKET, err);
	if (result < 0)
		return result;
	struct listener listener;
	result = service_sockets_adopt(&listener, INIT_PRODUCER_SOCKET, err);
	if (result == 0)
		*APPEND(sockets->producers, sockets->producer_count) = listener;
	return result;
}

// In /tmp, any user could take a socket's name first. So root creates SERVICE_RUN_FOLDER, which
// moves the default sockets there. True if this call created the folder.
static bool make_run_folder(void)
{
	if (geteuid() != 0)
		return false;
	if (!service_socket_is_in_tmp(service_socket_for_producers()) &&
	    !service_socket_is_in_tmp(service_socket_for_consumers()))
		return false;
	mode_t mask = umask(022); // all users have to reach the producer socket
	AUTO_CLOSE int fd = safe_path_open_folder(SERVICE_RUN_FOLDER, 0755, &(struct failure){ 0 });
	umask(mask);
	return fd >= 0;
}

static int add_producer_socket(struct service_sockets *sockets, const char *name,
			       struct socket_access access, struct failure *err)
{
	struct listener listener;
	int result = open_named(&listener, name, access, err);
	if (result == 0)
		*APPEND(sockets->producers, sockets->producer_count) = listener;
	return result;
}

static int open_for_producers(struct service_sockets *sockets, struct socket_access access,
			      struct failure *err)
{
	struct service_socket socket = service_socket_for_producers();
	AUTO_FREE char *names = xstrdup(socket.name);
	for (char *rest = names, *name; (name = strsep(&rest, ","));) {
		if (!*name)
			continue;
		int result = add_producer_socket(sockets, name, access, err);
		if (result < 0)
			return result;
	}
	// A program on Perfetto's SDK chooses its socket once. If it started before the folder
	// existed, it keeps trying in /tmp, so we listen there too. Another service may hold that
	// name, which is why a failure is ignored.
	if (socket.is_default && sockets->made_folder)
		add_producer_socket(sockets, SERVICE_TMP_PRODUCER_SOCKET, access, err);
	return 0;
}

int service_sockets_open(struct service_sockets *sockets,
			 const struct socket_permissions *permissions, struct failure *err)
{
	*sockets = (struct service_sockets){ .consumer.fd = -1 };
	raise_descriptor_limit();
	if (getenv(INIT_PRODUCER_SOCKET) || getenv(INIT_CONSUMER_SOCKET))
		return adopt_from_init(sockets, err);

	sockets->made_folder = make_run_folder();
	sockets->for_consumers = service_socket_for_consumers();
	int result = open_named(&sockets->consumer, sockets->for_consumers.name,
				permissions->consumer, err);
	if (result == 0)
		return open_for_producers(sockets, permissions->producer, err);
	if (sockets->for_consumers.is_default && (result == -EACCES || result == -EPERM))
		failure_add_context(
			err, "name sockets of your own in PERFETTO_PRODUCER_SOCK_NAME and "
			     "PERFETTO_CONSUMER_SOCK_NAME, since the default is another user's");
	return result;
}

static void release_all(struct service_sockets *sockets, void (*release)(struct listener *listener))
{
	FOR_EACH(listener, sockets->producers, sockets->producer_count)
		release(listener);
	release(&sockets->consumer);
	free(TAKE_PTR(sockets->producers));
	sockets->producer_count = 0;
}

void service_sockets_close(struct service_sockets *sockets)
{
	release_all(sockets, listener_close);
	// While the folder exists, clients look nowhere else, so an ordinary user could not run a
	// service at the default sockets.
	if (sockets->made_folder)
		rmdir(SERVICE_RUN_FOLDER);
}

void service_sockets_forget(struct service_sockets *sockets)
{
	release_all(sockets, listener_forget);
}

void service_sockets_hand_over(struct service_sockets *sockets, struct service *service)
{
	FOR_EACH(listener, sockets->producers, sockets->producer_count)
		server_listen(service_producer_server(service), listener);
	server_listen(service_consumer_server(service), &sockets->consumer);
}
