#include "ipc/address.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define VSOCK_PREFIX "vsock://"

enum {
	CONNECT_TIMEOUT_S = 2
};

// The digits after the last colon, or NULL.
static const char *port_of(const char *name)
{
	const char *colon = strrchr(name, ':');
	return colon && text_only_has(colon + 1, TEXT_DIGITS) ? colon + 1 : NULL;
}

bool address_is_path(const char *name)
{
	return name[0] != '@' && !text_after(name, VSOCK_PREFIX) && !port_of(name);
}

bool address_is_local(const char *name)
{
	return name[0] == '@' || address_is_path(name);
}

static int parse_local(const char *name, struct address *out, struct failure *err)
{
	size_t size = strlen(name);
	if (size >= sizeof(out->local.sun_path))
		return refuse(err, "the socket name %s is longer than %zu bytes", name,
			      sizeof(out->local.sun_path) - 1);
	out->local.sun_family = AF_UNIX;
	memcpy(out->local.sun_path, name, size + 1);
	// A path's size includes its final NUL. An abstract name starts with a NUL instead.
	if (name[0] == '@')
		out->local.sun_path[0] = '\0';
	else
		size++;
	out->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
	return 0;
}

// Parses "CID:PORT". A CID of -1 stands for any.
static bool parse_cid_and_port(const char *text, uint64_t *cid, uint64_t *port)
{
	const char *port_text = port_of(text);
	if (!port_text || !text_to_u64(port_text, port) || *port > UINT32_MAX)
		return false;
	AUTO_FREE char *cid_text = xstrndup(text, (size_t)(port_text - 1 - text));
	if (text_equal(cid_text, "-1")) {
		*cid = (uint32_t)VMADDR_CID_ANY;
		return true;
	}
	return text_to_u64(cid_text, cid) && *cid <= UINT32_MAX;
}

static int parse_vsock(const char *name, struct address *out, struct failure *err)
{
	uint64_t cid, port;
	if (!parse_cid_and_port(text_after(name, VSOCK_PREFIX), &cid, &port))
		return refuse(err, "%s is not of the form " VSOCK_PREFIX "CID:PORT", name);
	out->vsock = (struct sockaddr_vm){ .svm_family = AF_VSOCK,
					   .svm_cid = (uint32_t)cid,
					   .svm_port = (uint32_t)port };
	out->size = sizeof(out->vsock);
	return 0;
}

static int parse_tcp(const char *name, struct address *out, struct failure *err)
{
	const char *port = port_of(name);
	size_t size = (size_t)(port - 1 - name);
	bool is_ipv6 = name[0] == '[';
	if (text_leading_u64(port) > UINT16_MAX || (is_ipv6 && name[size - 1] != ']'))
		return refuse(err, "%s is not of the form HOST:PORT or [IPV6]:PORT", name);
	AUTO_FREE char *host = is_ipv6 ? xstrndup(name + 1, size - 2) : xstrndup(name, size);

	struct addrinfo hints = { .ai_family = is_ipv6 ? AF_INET6 : AF_INET,
				  .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int result = getaddrinfo(host, port, &hints, &found);
	if (result) {
		failure_set(err, 0, "cannot look up %s: %s", host, gai_strerror(result));
		return -EHOSTUNREACH;
	}
	memcpy(&out->storage, found->ai_addr, found->ai_addrlen);
	out->size = found->ai_addrlen;
	freeaddrinfo(found);
	return 0;
}

int address_parse(const char *name, struct address *out, struct failure *err)
{
	memset(out, 0, sizeof(*out));
	if (text_after(name, VSOCK_PREFIX))
		return parse_vsock(name, out, err);
	if (address_is_local(name))
		return parse_local(name, out, err);
	return parse_tcp(name, out, err);
}

int address_connect(const char *name, struct failure *err)
{
	struct address address;
	int result = address_parse(name, &address, err);
	if (result < 0)
		return result;
	AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return fail(err, errno, "cannot make a socket for %s", name);

	// A blocking connect will do, since nothing else needs the loop while there is no service.
	// SO_SNDTIMEO bounds it, and a TCP connect that runs out of time gives EINPROGRESS.
	struct timeval timeout = { .tv_sec = CONNECT_TIMEOUT_S };
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (connect(fd, &address.any, address.size) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return fail(err, errno == EINPROGRESS ? ETIMEDOUT : errno, "cannot connect to %s",
			    name);
	if (address.any.sa_family == AF_INET || address.any.sa_family == AF_INET6)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return take_fd(&fd);
}
