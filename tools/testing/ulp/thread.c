// SPDX-License-Identifier: GPL-2.0
/* Further threads of a case, each with a report and resources of its own. */

#include <linux/kthread.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

#include "ulp.h"

struct ulp_thread {
	struct ulp_test t;
	struct seq_file report;
	char text[512];
	int (*run)(struct ulp_test *t, void *data);
	void *data;
	struct task_struct *task;
	struct completion started;
	bool ended;
};

static int thread_main(void *data)
{
	struct ulp_thread *thread = data;
	int ret;

	complete(&thread->started);
	ret = thread->run(&thread->t, thread->data);
	ulp_release_to(&thread->t, NULL);
	WRITE_ONCE(thread->ended, true);
	return ret;
}

static void stop_and_free(void *data)
{
	struct ulp_thread *thread = data;

	if (thread->task)
		kthread_stop_put(thread->task);
	kfree(thread);
}

/* Starts @run on the PD and buffer of @t. It should end once kthread_should_stop(). */
int ulp_spawn(struct ulp_test *t, int (*run)(struct ulp_test *t, void *data), void *data,
	      struct ulp_thread **spawned)
{
	struct ulp_thread *thread = kzalloc_obj(*thread);
	struct task_struct *task;

	ULP_CHECK(t, thread, "no memory");
	ULP_TRY(t, ulp_defer(t, stop_and_free, thread));
	thread->t = *t;
	thread->t.report = &thread->report;
	INIT_LIST_HEAD(&thread->t.resources);
	init_completion(&thread->t.completed);
	thread->report.buf = thread->text;
	thread->report.size = sizeof(thread->text);
	thread->run = run;
	thread->data = data;
	init_completion(&thread->started);

	task = kthread_create(thread_main, thread, "ulp_thread");
	ULP_TRY(t, PTR_ERR_OR_ZERO(task));
	thread->task = get_task_struct(task);
	wake_up_process(task);
	/* A thread that is stopped sooner never runs. */
	wait_for_completion(&thread->started);
	*spawned = thread;
	return 0;
}

bool ulp_has_ended(struct ulp_thread *thread)
{
	return READ_ONCE(thread->ended);
}

/* Asks @thread to stop, waits for it, and takes over its report and its result. */
int ulp_join(struct ulp_test *t, struct ulp_thread *thread)
{
	int ret = kthread_stop_put(thread->task);

	thread->task = NULL;
	seq_write(t->report, thread->text, thread->report.count);
	return ret;
}
