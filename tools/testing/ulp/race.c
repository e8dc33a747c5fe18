// SPDX-License-Identifier: GPL-2.0
/*
 * Resizes that race with polling, arming and destruction.
 *
 * The thread that runs the case posts and polls; resizer threads work on the
 * same CQ meanwhile. The cases without resizers run on any driver.
 */

#include <linux/kthread.h>

#include "ulp.h"

#define RESIZES		1000
#define MAX_RESIZERS	2
#define MIN_MESSAGES	2000
/* Each message completes twice, and all must fit in the smallest ring. */
#define WINDOW		24
#define MIN_CQE		63
#define NR_SIZES	6
#define BATCH		16

struct resizer {
	struct race *race;
	struct task_struct *task;
	unsigned int index;
	int error;
};

struct race {
	struct ulp_test *t;
	struct ib_cq *cq;
	struct rnd_state random;

	struct resizer resizers[MAX_RESIZERS];
	unsigned int nr_resizers;
	atomic_t started;
	atomic_t finished;
	/* Of those finished. The runner knows how many there should be. */
	atomic_t refused;
	/* Rises with the traffic. A resizer waits for that before each resize. */
	atomic_t progress;

	struct ulp_link link;
	struct ulp_tally tally;
	struct ib_wc wcs[BATCH];
};

static int resizer_thread(void *data)
{
	struct resizer *resizer = data;
	struct race *race = resizer->race;
	unsigned int choice = 0, sizes = NR_SIZES / race->nr_resizers, slots;
	struct rnd_state random;
	int progress = 0, ret;

	prandom_seed_state(&random, resizer->index);
	while (!kthread_should_stop()) {
		if (resizer->error || atomic_read(&race->progress) == progress) {
			usleep_range(100, 200);
			continue;
		}
		/* No size repeats and no two resizers share one, so the ring always changes. */
		choice = (choice + 1 + ulp_random(&random, sizes - 1)) % sizes;
		slots = (MIN_CQE + 1) << (choice * race->nr_resizers + resizer->index);
		atomic_inc(&race->started);
		ret = race->t->resize_cq(race->cq, slots - 1);
		if (ret == -EINVAL)
			atomic_inc(&race->refused);
		else
			WRITE_ONCE(resizer->error, ret);
		atomic_inc(&race->finished);
		progress = atomic_read(&race->progress);
	}
	return 0;
}

static void release_resizer(void *task)
{
	kthread_stop(task);
}

static int race_create(struct ulp_test *t, struct race **created)
{
	struct race *race = ulp_alloc(t, sizeof(*race));

	ULP_CHECK(t, race, "no memory");
	race->t = t;
	prandom_seed_state(&race->random, 1);
	*created = race;
	ULP_TRY(t, ulp_open(t, 0));
	return ulp_create_cq(t, MIN_CQE, &t->completed, &race->cq);
}

static int start_resizers(struct race *race, unsigned int count)
{
	race->nr_resizers = count;
	for (unsigned int i = 0; i < count; i++) {
		struct resizer *resizer = &race->resizers[i];

		*resizer = (struct resizer){ .race = race, .index = i };
		resizer->task = kthread_run(resizer_thread, resizer, "ulp_resizer/%u", i);
		ULP_TRY(race->t, PTR_ERR_OR_ZERO(resizer->task));
		ULP_TRY(race->t, ulp_defer(race->t, release_resizer, resizer->task));
	}
	return 0;
}

static int check_resizers(struct race *race)
{
	for (unsigned int i = 0; i < race->nr_resizers; i++)
		ULP_TRY(race->t, READ_ONCE(race->resizers[i].error));
	return 0;
}

static bool wants_resizes(struct race *race, unsigned int resizes)
{
	return race->nr_resizers && atomic_read(&race->finished) < resizes;
}

/* Polls one batch, and returns its size or an errno. */
static int poll_batch(struct race *race)
{
	int count = ib_poll_cq(race->cq, 1 + ulp_random(&race->random, BATCH), race->wcs);

	ULP_CHECK(race->t, count >= 0, "polling failed: %d", count);
	for (int i = 0; i < count; i++) {
		ULP_EXPECT(race->t, race->wcs[i].status, IB_WC_SUCCESS);
		ulp_tally_add(&race->tally, &race->link, &race->wcs[i]);
	}
	return count;
}

static bool all_complete(struct race *race)
{
	return ulp_tally_complete(&race->tally, &race->link);
}

/* Spins until the burst has completed and no resize is under way. */
static int collect_by_polling(struct race *race)
{
	unsigned long deadline = jiffies + ULP_PATIENCE;

	while (!all_complete(race) ||
	       atomic_read(&race->started) != atomic_read(&race->finished)) {
		int count = poll_batch(race);

		if (count < 0)
			return count;
		/* On InfiniHost only a completion in the new ring lets the poller switch. */
		if (!count && all_complete(race))
			ULP_TRY(race->t, ulp_post_message(race->t, &race->link));
		ULP_CHECK(race->t, time_before(jiffies, deadline), "stalled");
		cond_resched();
	}
	return 0;
}

/* Polls only when woken. No later traffic can make up for a lost wake-up. */
static int collect_by_interrupt(struct race *race)
{
	unsigned long deadline = jiffies + ULP_PATIENCE;
	struct completion *event = &race->t->completed;

	while (!all_complete(race)) {
		int count, missed;

		reinit_completion(event);
		missed = ib_req_notify_cq(race->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
		ULP_CHECK(race->t, missed >= 0, "arming failed: %d", missed);
		ULP_CHECK(race->t, missed || wait_for_completion_timeout(event, ULP_PATIENCE),
			  "no wake-up came");
		do {
			count = poll_batch(race);
		} while (count > 0 && time_before(jiffies, deadline));
		if (count < 0)
			return count;
		ULP_CHECK(race->t, time_before(jiffies, deadline), "stalled");
	}
	return 0;
}

static bool resized_since(struct race *race, int finished)
{
	if (atomic_read(&race->finished) != finished)
		return true;
	atomic_inc(&race->progress);
	return false;
}

static int drive_traffic(struct race *race, int (*collect)(struct race *race))
{
	struct ulp_test *t = race->t;

	while (race->link.produced < MIN_MESSAGES || wants_resizes(race, RESIZES)) {
		int finished = atomic_read(&race->finished);

		atomic_inc(&race->progress);
		for (u32 burst = 1 + ulp_random(&race->random, WINDOW); burst; burst--)
			ULP_TRY(t, ulp_post_message(t, &race->link));
		/* Now and then stand back, so that a resizer finds completions pending. */
		if (race->nr_resizers && !ulp_random(&race->random, 3))
			ULP_CHECK(t, ulp_await(resized_since(race, finished)),
				  "a resize is waiting for the poller");
		ULP_TRY(t, collect(race));
		ULP_TRY(t, check_resizers(race));
	}
	return 0;
}

static int run_traffic(struct ulp_test *t, int (*collect)(struct race *race),
		       unsigned int resizers)
{
	struct race *race;
	void *mark;
	int ret;

	ULP_TRY(t, race_create(t, &race));
	ULP_TRY(t, ulp_link_on(t, &race->link, race->cq, race->cq, WINDOW));
	mark = ulp_mark(t);
	ULP_TRY(t, start_resizers(race, resizers));
	ret = drive_traffic(race, collect);
	ulp_release_to(t, mark);
	ret = ret ?: check_resizers(race) ?: ulp_expect_empty(t, race->cq);

	ulp_count(t, "resizes", atomic_read(&race->finished));
	ulp_count(t, "refused", atomic_read(&race->refused));
	return ulp_tally_report(t, &race->tally, &race->link) ?: ret;
}

static int traffic_polled(struct ulp_test *t)
{
	return run_traffic(t, collect_by_polling, 0);
}

static int traffic_by_interrupt(struct ulp_test *t)
{
	return run_traffic(t, collect_by_interrupt, 0);
}

static int resize_traffic_polled(struct ulp_test *t)
{
	return run_traffic(t, collect_by_polling, 1);
}

static int resize_traffic_by_interrupt(struct ulp_test *t)
{
	return run_traffic(t, collect_by_interrupt, 1);
}

static int resize_from_two_threads(struct ulp_test *t)
{
	return run_traffic(t, collect_by_interrupt, 2);
}

#define VICTIMS 50

/* Destroys QPs whose completions lie between a survivor's, which must be all that is left. */
static int destroy_qps(struct ulp_test *t, unsigned int resizers)
{
	struct ib_cq *send_cq;
	struct race *race;

	ULP_TRY(t, race_create(t, &race));
	ULP_TRY(t, ulp_create_cq(t, MIN_CQE, NULL, &send_cq));
	ULP_TRY(t, ulp_link_on(t, &race->link, send_cq, race->cq, WINDOW));
	ULP_TRY(t, start_resizers(race, resizers));

	for (int round = 0; round < VICTIMS || wants_resizes(race, 4 * VICTIMS); round++) {
		void *mark = ulp_mark(t);
		struct ulp_link victim;

		ULP_TRY(t, ulp_link_on(t, &victim, send_cq, race->cq, WINDOW));
		for (int i = 0; i < 4; i++) {
			ULP_TRY(t, ulp_produce(t, &race->link, ulp_random(&race->random, 5)));
			atomic_inc(&race->progress);
			ULP_TRY(t, ulp_produce(t, &victim, 1 + ulp_random(&race->random, 5)));
		}
		atomic_inc(&race->progress);
		ulp_release_to(t, mark);
		ULP_CHECK(t, !ulp_drain(t, &race->link), "in round %d", round);
		ULP_TRY(t, check_resizers(race));
	}
	ULP_EXPECT(t, atomic_read(&race->refused), 0);
	return 0;
}

static int destroy_qp_pending(struct ulp_test *t)
{
	return destroy_qps(t, 0);
}

static int resize_destroy_qp(struct ulp_test *t)
{
	return destroy_qps(t, 1);
}

/* To be run while this module's CQs are resized through debugfs without pause. */
static int resize_destroy_cq(struct ulp_test *t)
{
	for (int round = 0; round < VICTIMS; round++) {
		struct ib_cq *cq;

		ULP_TRY(t, ulp_create_cq(t, 15, NULL, &cq));
		ULP_CHECK(t, ulp_await(READ_ONCE(cq->cqe) != 15), "nothing resizes the CQ");
		fsleep(100 * round);
		ulp_release_to(t, NULL);
	}
	ulp_count(t, "destroyed", VICTIMS);
	return 0;
}

const struct ulp_case ulp_race_cases[] = {
	ULP_CASE(traffic_polled),
	ULP_CASE(traffic_by_interrupt),
	ULP_CASE(destroy_qp_pending),
	ULP_RESIZE_CASE(resize_traffic_polled),
	ULP_RESIZE_CASE(resize_traffic_by_interrupt),
	ULP_RESIZE_CASE(resize_from_two_threads),
	ULP_RESIZE_CASE(resize_destroy_qp),
	ULP_RESIZE_CASE(resize_destroy_cq),
	{}
};
