#include "producer/perf/perf_source.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "account/packet_contents.h"
#include "base/cleanup.h"
#include "base/loop.h"
#include "base/worker.h"
#include "producer/perf/sampler.h"
#include "producer/source_account.h"
#include "wire/message.h"
#include "wire/reader.h"

enum {
	MAX_SOURCES = 16,  // in one producer
	MAX_RESTARTS = 64, // of one source's sampler
	READ_BYTES = 64 << 10,
	POLL_MS = 5,
	// The service waits 5 s for a flush, and later flushes of other sessions wait for this one.
	FLUSH_TIMEOUT_MS = 3000,
	STOP_TIMEOUT_MS = 2000 * CODE_FILES_PARSE_TIMEOUT_S,
};

struct perf_state {
	struct source *source;
	Pb__Options *options;
	struct sampling_plan plan;
	struct sampled_cpus cpus;

	pid_t sampler; // 0 if there is none
	int fd;	       // to the sampler
	struct watch *watch;
	struct timer *deadline;
	struct buffer input;
	unsigned awaited; // how many SAMPLER_DONE are to come
	bool is_stopping;
	bool is_checked;  // the sampler has counted its losses since its last packet
	bool lacks_state; // a packet was lost, and the sampler has not begun anew yet
	struct losses losses;

	struct file_identity *parsed; // shared with the sampler
	struct file_identity *banned;
	size_t banned_count;
	struct file_identity suspect; // what the previous sampler was parsing at its end
	unsigned restarts;
};

static void fail_source(struct source *source, int result, const struct failure *why)
{
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, result, source->type->name, "%s",
		     why->message);
}

static void send_command(struct perf_state *state, uint8_t command)
{
	if (state->sampler && send(state->fd, &command, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
	    (command == SAMPLER_FLUSH || command == SAMPLER_STOP))
		state->awaited++;
}

// Without the interned data of a lost packet, the later ones would be wrong.
static void write_packet(struct perf_state *state, struct span packet)
{
	struct source *source = state->source;
	if (state->lacks_state && wire_get_uint(packet, TRACE_PACKET_SEQUENCE_FLAGS) &
					  TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED)
		state->lacks_state = false;
	uint64_t samples = packet_contents_of(packet).samples;
	if (!state->lacks_state && sink_write(source->sink, packet)) {
		source->written_events += samples;
		return;
	}
	source->dropped_events += samples;
	if (!state->lacks_state)
		send_command(state, SAMPLER_CLEAR);
	state->lacks_state = true;
}

static void take_batch(struct perf_state *state, struct span batch)
{
	struct source *source = state->source;
	FOR_EACH_FIELD(field, batch) {
		if (field->number == SAMPLER_PACKET && source->started && !source->has_stopped) {
			write_packet(state, field->bytes);
			state->is_checked = false;
		} else if (field->number == SAMPLER_DONE) {
			state->is_checked = --state->awaited == 0;
		} else if (field->number == SAMPLER_GIVES_UP) {
			losses_set_ongoing(&state->losses, LOSS_SAMPLER, true);
			outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_LIMITED,
				     source->type->name,
				     "it stopped when it took more than %" PRIu64
				     " KiB; see max_daemon_memory_kb",
				     field->value);
		}
	}
	struct losses losses = losses_decode(batch, SAMPLER_LOSS);
	losses_add(&state->losses, &losses);
	outcomes_decode(&source->outcomes, batch, SAMPLER_OUTCOME);
}

// False if the sampler has ended.
static bool receive(struct perf_state *state)
{
	struct buffer *input = &state->input;
	ssize_t size = recv(state->fd, buffer_reserve(input, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
	if (size <= 0)
		return size < 0 && (errno == EAGAIN || errno == EINTR);
	input->size += (size_t)size;
	struct span rest = span_of(input);
	for (struct wire_field batch; wire_take_field(&rest, &batch);)
		take_batch(state, batch.bytes);
	buffer_consume(input, input->size - rest.size);
	return true;
}

static int start_sampler(struct perf_state *state, struct failure *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, errno, "cannot start its sampler");
	AUTO_CLOSE int ours = ends[0], theirs = ends[1];
	pid_t pid = fork();
	if (pid < 0)
		return fail(err, errno, "cannot start its sampler");
	if (!pid)
		sampler_run(&(struct sampler_options){
			.fd = theirs,
			.plan = &state->plan,
			.cpus = &state->cpus,
			.tracefs_path = state->source->host->settings.tracefs_path,
			.has_started = state->source->started,
			.files = { .parsed = state->parsed,
				   .banned = state->banned,
				   .banned_count = state->banned_count } });
	state->sampler = pid;
	state->fd = take_fd(&ours);
	state->awaited = 1;
	state->input.size = 0;
	return 0;
}

// Returns the signal that has ended it, or 0.
static int end_sampler(struct perf_state *state)
{
	pid_t pid = state->sampler;
	int status = 0;
	if (!pid)
		return 0;
	state->sampler = 0;
	watch_destroy(TAKE_PTR(state->watch));
	close_fd(&state->fd);
	kill(pid, SIGKILL);
	while (WAIT_FOR(waitpid(pid, &status, 0)) < 0 && errno == EINTR)
		continue;
	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void on_readable(void *context, int events);

static void watch_sampler(struct perf_state *state)
{
	state->watch = watch_create(state->source->host->loop, state->fd, on_readable, state);
	watch_set(state->watch, UV_READABLE);
}

// The file that the sampler was parsing is not read again. Its frames then have no names.
// A SIGKILL can come from anywhere, so a file is blamed for one only if two samplers in a row were
// killed while they parsed it.
static void replace_sampler(struct perf_state *state)
{
	bool was_killed = end_sampler(state) == SIGKILL;
	bool is_repeat = state->parsed->inode == state->suspect.inode &&
			 state->parsed->device == state->suspect.device;
	if (state->parsed->inode && (!was_killed || is_repeat))
		*APPEND(state->banned, state->banned_count) = *state->parsed;
	state->suspect = *state->parsed;
	*state->parsed = (struct file_identity){ 0 };
	state->losses.by[LOSS_SAMPLER].gaps++;
	struct failure err;
	int result = ++state->restarts > MAX_RESTARTS
			     ? refuse(&err, "its sampler has ended %d times", MAX_RESTARTS)
			     : start_sampler(state, &err);
	if (result < 0) {
		fail_source(state->source, OUTCOME_LIMITED, &err);
		losses_set_ongoing(&state->losses, LOSS_SAMPLER, true);
		sampled_cpus_enable(&state->cpus, &state->plan, false);
		state->awaited = 0;
		return;
	}
	watch_sampler(state);
	if (state->source->is_draining)
		send_command(state, state->is_stopping ? SAMPLER_STOP : SAMPLER_FLUSH);
}

// Ends a drain, when the sampler has answered or its time is up.
static void on_deadline(void *context)
{
	struct perf_state *state = context;
	if (state->is_stopping && state->awaited) // the sampler's last data has not come
		state->losses.by[LOSS_SAMPLER].gaps++;
	source_end_drain(state->source);
}

static void on_readable(void *context, int events)
{
	(void)events;
	struct perf_state *state = context;
	struct source *source = state->source;
	if (!receive(state))
		replace_sampler(state);
	if (!source->started)
		return;
	source_account_update(source);
	if (source->is_draining && !state->awaited)
		timer_start(state->deadline, 0);
}

// Waits until the session's other sources are set up, since only then do its probes exist.
static void find_probes(struct source *source, const char *pattern, struct strings *events)
{
	source->uses_probes = true;
	while (!source_find_probes(source, pattern, events) && !worker_is_cancelled())
		WAIT_FOR(poll(NULL, 0, POLL_MS));
	source->uses_probes = events->count;
}

static int open_events(struct perf_state *state, struct failure *err)
{
	struct source *source = state->source;
	size_t count = 0;
	FOR_EACH_LINKED(other, source->host->first)
		count += other->type == source->type && other->id <= source->id;
	if (count > MAX_SOURCES)
		return refuse(err, "the producer runs %d of these already", MAX_SOURCES);
	const char *pattern = sampling_plan_tracepoint(source->config);
	bool may_be_probe = pattern && state->options->session_has_probes;
	if (may_be_probe && source->host->settings.is_trial)
		return 0;
	AUTO(strings_deinit) struct strings probes = { 0 };
	if (may_be_probe)
		find_probes(source, pattern, &probes);
	AUTO(tracefs_close) struct tracefs top;
	struct failure why;
	bool has_tracefs = tracefs_open(&top, source->host->settings.tracefs_path, &why) == 0;
	const struct sampling_request request = { source->config, state->options, &top,
						  has_tracefs ? NULL : &why, &probes };
	int result = sampling_plan_make(&state->plan, &request, err);
	bool wants_kernel = state->plan.has_kernel_frames;
	if (result == 0 && source->host->settings.is_trial)
		state->plan.ring_size = 0;
	if (result == 0)
		result = WAIT_FOR(sampled_cpus_open(&state->cpus, &state->plan, err));
	if (result == -EBADMSG)
		result = sampled_cpus_explain_filter(&state->plan, &top, err);
	if (result == 0 && wants_kernel && !state->plan.has_kernel_frames)
		outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_LIMITED, "samples",
			     "those in the kernel need root, or a kernel.perf_event_paranoid of 1");
	return result;
}

static int set_up_sampler(struct perf_state *state, struct failure *err)
{
	void *shared = mmap(NULL, sizeof(*state->parsed), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return fail(err, errno, "cannot start its sampler");
	state->parsed = shared;
	int result = start_sampler(state, err);
	while (result == 0 && state->awaited && !worker_is_cancelled()) {
		WAIT_FOR(poll(&(struct pollfd){ .fd = state->fd, .events = POLLIN }, 1, POLL_MS));
		if (receive(state))
			continue;
		int number = end_sampler(state);
		result = refuse(err, "its sampler has ended as it started, by signal %d", number);
	}
	if (result == 0)
		watch_sampler(state);
	return result;
}

static void setup(struct source *source)
{
	struct perf_state *state = source->state;
	state->source = source;
	state->is_checked = true;
	struct failure err;
	int result = options_parse(source->config->legacy_config, &state->options, &err);
	if (result == 0)
		result = open_events(state, &err);
	if (result == 0 && !source->host->settings.is_trial)
		result = set_up_sampler(state, &err);
	if (result == 0)
		return;
	end_sampler(state);
	sampled_cpus_close(&state->cpus);
	bool is_allowed = state->plan.config && state->plan.config->ignore_open_failure;
	fail_source(source, result == -ENODATA && is_allowed ? OUTCOME_ABSENT : OUTCOME_FAILED,
		    &err);
}

static void start(struct source *source)
{
	struct perf_state *state = source->state;
	state->deadline = loop_timer_create(source->host->loop, on_deadline, state);
	if (source_session_has_foreign_pids(source)) {
		outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_FAILED, source->type->name,
			     "inside a pid namespace its pids differ from those of kernel events");
		end_sampler(state);
		return;
	}
	if (state->plan.pid < 0) // a command's events are enabled by its exec
		sampled_cpus_enable(&state->cpus, &state->plan, true);
	send_command(state, SAMPLER_START);
}

static bool drain(struct source *source, bool is_last)
{
	struct perf_state *state = source->state;
	state->is_stopping = is_last;
	if (state->sampler)
		state->is_checked = false;
	send_command(state, is_last ? SAMPLER_STOP : SAMPLER_FLUSH);
	uint64_t timeout_ms = is_last ? STOP_TIMEOUT_MS : FLUSH_TIMEOUT_MS;
	timer_start(state->deadline, state->sampler ? timeout_ms : 0);
	return true;
}

static void clear(struct source *source)
{
	send_command(source->state, SAMPLER_CLEAR);
}

static void count(const struct source *source, struct checkpoint *checkpoint)
{
	const struct perf_state *state = source->state;
	losses_add(&checkpoint->losses, &state->losses);
	checkpoint->losses.ongoing |= state->losses.ongoing;
	checkpoint->is_checked = state->is_checked;
}

static void stop(struct source *source)
{
	struct perf_state *state = source->state;
	watch_destroy(TAKE_PTR(state->watch));
	loop_timer_destroy(TAKE_PTR(state->deadline));
}

static void release(struct source *source)
{
	struct perf_state *state = source->state;
	end_sampler(state);
	worker_begin_wait(); // closing a tracepoint's event takes the kernel a while
	sampled_cpus_close(&state->cpus);
	worker_end_wait();
	sampling_plan_deinit(&state->plan);
	message_free(state->options);
	buffer_deinit(&state->input);
	free(state->banned);
	if (state->parsed)
		munmap(state->parsed, sizeof(*state->parsed));
}

const struct source_type perf_source = {
	.name = "linux.perf",
	.state_size = sizeof(struct perf_state),
	.setup = setup,
	.start = start,
	.drain = drain,
	.clear = clear,
	.stop = stop,
	.release = release,
	.count = count,
};
