#include "service/admission.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"

enum {
	MAX_SESSIONS = 64,
	MAX_SESSIONS_PER_USER = 16, // root and our own user are exempt
	MAX_NAME = 256,
};

static int check_memory(const struct service *service, uint64_t wanted, uint64_t taken,
			struct failure *err)
{
	if (taken + wanted <= service->settings.max_buffer_bytes)
		return 0;
	return refuse(err,
		      "this needs %" PRIu64 " KiB of buffers, other sessions have %" PRIu64
		      ", and the limit is %" PRIu64
		      "; lower size_kb, or raise the service's --max-buffer-kb",
		      wanted / 1024, taken / 1024, service->settings.max_buffer_bytes / 1024);
}

int admission_check_room(const struct service *service, uid_t uid, uint64_t buffer_bytes,
			 struct failure *err)
{
	size_t all = 0, same_user = 0;
	uint64_t taken = 0;
	FOR_EACH_LINKED(session, service->sessions) {
		all++;
		if (session->uid == uid)
			same_user++;
		taken += session->charged_bytes;
	}
	if (all >= MAX_SESSIONS)
		return refuse(err, "the limit of %d sessions is reached", MAX_SESSIONS);
	if (uid != 0 && uid != geteuid() && same_user >= MAX_SESSIONS_PER_USER)
		return refuse(err, "the limit of %d sessions for one user is reached",
			      MAX_SESSIONS_PER_USER);
	return check_memory(service, buffer_bytes, taken, err);
}

// The strictest limit counts: that of the new session, or of any that holds the semaphore.
static int check_semaphore(const struct service *service,
			   const Pb__TraceConfig__SessionSemaphore *wanted, struct failure *err)
{
	uint64_t holders = 0, most = wanted->max_other_session_count;
	FOR_EACH_LINKED(session, service->sessions) {
		const Pb__TraceConfig *config = session->config.message;
		FOR_EACH(held, config->session_semaphores, config->n_session_semaphores) {
			if (session->state < SESSION_ENDED &&
			    text_equal(or_empty((*held)->name), or_empty(wanted->name))) {
				holders++;
				most = MIN(most, (*held)->max_other_session_count);
			}
		}
	}
	if (holders <= most)
		return 0;
	return refuse(err,
		      "the semaphore \"%.100s\" allows %" PRIu64
		      " other sessions, and there are %" PRIu64,
		      or_empty(wanted->name), most, holders);
}

// A clone does not keep the name taken, nor does an abandoned session that is finishing its file.
static bool name_is_taken(const struct service *service, const char *name)
{
	FOR_EACH_LINKED(session, service->sessions) {
		bool is_abandoned = !session->consumer && !session->detach_key;
		if (session->state == SESSION_CLONED || is_abandoned)
			continue;
		if (text_equal(name, or_empty(session->config.message->unique_session_name)))
			return true;
	}
	return false;
}

static int check_other_sessions(const struct service *service, const Pb__TraceConfig *config,
				struct failure *err)
{
	const char *name = or_empty(config->unique_session_name);
	if (*name && name_is_taken(service, name))
		return refuse(err, "a session named \"%.100s\" already exists", name);
	FOR_EACH(semaphore, config->session_semaphores, config->n_session_semaphores)
		if (check_semaphore(service, *semaphore, err) < 0)
			return -EINVAL;
	return 0;
}

int admission_check(const struct service *service, const struct peer *consumer,
		    const struct trace_config *config, struct failure *err)
{
	const Pb__TraceConfig *message = config->message;
	const char *file_name = or_empty(message->bugreport_filename);
	if (strlen(or_empty(message->unique_session_name)) > MAX_NAME ||
	    strlen(file_name) > MAX_NAME)
		return refuse(err, "unique_session_name and bugreport_filename may have %d bytes",
			      MAX_NAME);
	if (*file_name && !text_only_has(file_name, TEXT_IDENTIFIER "-."))
		return refuse(err, "bugreport_filename may have only letters, digits and _-.");
	if ((message->exclusive_prio || message->lockdown_mode) && !peer_is_trusted(consumer))
		return refuse(err, "exclusive_prio and lockdown_mode are only for root and the "
				   "service's own user");

	FOR_EACH_LINKED(session, service->sessions) {
		uint32_t held = session->config.message->exclusive_prio;
		if (held && held >= message->exclusive_prio)
			return refuse(err, "a session with exclusive_prio %" PRIu32 " is running",
				      held);
	}
	if (message->exclusive_prio)
		return check_memory(service, config->buffer_bytes, 0, err);
	if (check_other_sessions(service, message, err) < 0)
		return -EINVAL;
	return admission_check_room(service, consumer->uid, config->buffer_bytes, err);
}
