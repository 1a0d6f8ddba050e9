#include "unit.h"

#include <unistd.h>

#include "base/loop.h"
#include "base/worker.h"

// The jobs and the loop share all of this without a lock.
struct scene {
	uv_loop_t loop;
	struct timer *timer;
	int pipe[2];
	unsigned ticks, steps, unfinished;
	bool is_in_job, is_locked, has_overlapped;
	char order[8];
	size_t order_size;
};

static struct job_lock lock = JOB_LOCK_INIT;

static void on_tick(void *context)
{
	struct scene *scene = context;
	scene->has_overlapped |= scene->is_in_job;
	if (++scene->ticks == 3)
		assert_int_equal(write(scene->pipe[1], "x", 1), 1);
	timer_start(scene->timer, 1);
}

static void set_up(struct scene *scene)
{
	*scene = (struct scene){ 0 };
	assert_int_equal(loop_init(&scene->loop, &(struct failure){ 0 }), 0);
	assert_int_equal(pipe(scene->pipe), 0);
	scene->timer = loop_timer_create(&scene->loop, on_tick, scene);
	timer_start(scene->timer, 0);
}

static void tear_down(struct scene *scene)
{
	loop_timer_destroy(scene->timer);
	loop_finish(&scene->loop);
	close(scene->pipe[0]);
	close(scene->pipe[1]);
}

static void on_done(void *context)
{
	struct scene *scene = context;
	scene->order[scene->order_size++] = 'd';
	if (--scene->unfinished == 0)
		uv_stop(&scene->loop);
}

static void post(struct scene *scene, struct worker *worker, void (*run)(void *context))
{
	scene->unfinished++;
	worker_post(worker, run, on_done, scene);
}

static void wait_for_the_loop(void *context)
{
	struct scene *scene = context;
	int fd = scene->pipe[0];
	char byte = 0;
	WAIT_FOR(read(fd, &byte, 1));
	scene->order[scene->order_size++] = byte;
}

static void note_b(void *context)
{
	struct scene *scene = context;
	scene->order[scene->order_size++] = worker_is_cancelled() ? '!' : 'b';
}

TEST(the_loop_runs_while_a_job_waits_and_later_jobs_keep_their_order)
{
	struct scene scene;
	set_up(&scene);
	struct worker *worker = worker_create(&scene.loop);
	post(&scene, worker, wait_for_the_loop);
	post(&scene, worker, note_b);
	worker_cancel(worker); // concerns only the first
	assert_int_equal(scene.order_size, 0);
	uv_run(&scene.loop, UV_RUN_DEFAULT);
	assert_string_equal(scene.order, "xdbd");
	worker_destroy(worker);
	tear_down(&scene);
}

static void take_steps(void *context)
{
	struct scene *scene = context;
	for (int step = 0; step < 50; step++) {
		job_lock_take(&lock);
		scene->has_overlapped |= scene->is_locked || scene->is_in_job;
		scene->is_locked = scene->is_in_job = true;
		usleep(200); // no wait, so nothing else may run
		scene->steps++;
		scene->is_in_job = false;
		WAIT_FOR(usleep(step % 10 ? 100 : 8000));
		scene->is_locked = false;
		job_lock_release(&lock);
	}
}

TEST(outside_its_waits_a_job_runs_alone_and_a_lock_spans_them)
{
	struct scene scene;
	set_up(&scene);
	struct worker *workers[3];
	FOR_EACH(worker, workers, ARRAY_SIZE(workers)) {
		*worker = worker_create(&scene.loop);
		post(&scene, *worker, take_steps);
	}
	uv_run(&scene.loop, UV_RUN_DEFAULT);
	assert_int_equal(scene.steps, 150);
	assert_false(scene.has_overlapped);
	assert_true(scene.ticks > 1);
	FOR_EACH(worker, workers, ARRAY_SIZE(workers))
		worker_destroy(*worker);
	tear_down(&scene);
}
