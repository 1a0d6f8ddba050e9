// Tells when any task is created, renamed or ended, so that a quiet system need not be polled for
// new processes.
#pragma once

#include <stdbool.h>
#include <uv.h>

struct task_alarm;

// The alarm starts unset. If the kernel refuses perf events, it stays so.
struct task_alarm *task_alarm_create(uv_loop_t *loop, void (*ring)(void *context), void *context);
void task_alarm_destroy(struct task_alarm *alarm); // accepts NULL

// Sets the alarm if no task has changed since the last call. True if it was set already, and so is
// sure to ring at the next change. It rings once.
bool task_alarm_set(struct task_alarm *alarm);
