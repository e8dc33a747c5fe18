// SPDX-License-Identifier: GPL-2.0
/*
 * Many resizes of one CQ, to which several threads post, which all of them
 * poll, and on which they create and destroy further QPs.
 */

#include <linux/kthread.h>
#include <linux/moduleparam.h>

#include "ulp.h"

#define WORKERS		3
#define WINDOW		8
#define PAUSE_MS	40
#define BURSTS_PER_QP	8
#define RESIZES_PER_BURST 16
/* Holds both completions of every message, on a worker's own link and on its short-lived one. */
#define MIN_CQE		127
#define NR_SIZES	4

static unsigned int soak_resizes = 1000;
module_param(soak_resizes, uint, 0600);
MODULE_PARM_DESC(soak_resizes, "How often resize_soak resizes its CQ");

struct worker {
	struct soak *soak;
	struct ulp_thread *thread;
	struct ulp_link link;
	struct ulp_tally tally;
	struct rnd_state random;
};

struct soak {
	struct ib_cq *cq;
	/* Held from a poll until its completions are counted, so that their order can be judged. */
	struct mutex polling;
	atomic_t bursts;
	struct worker workers[WORKERS];
};

/* A short-lived QP may be gone already, so its completions are told by the pointer alone. */
static void account(struct soak *soak, const struct ib_wc *wc)
{
	for (struct worker *w = soak->workers; w < soak->workers + WORKERS; w++)
		if (wc->qp == w->link.requester || wc->qp == w->link.responder)
			ulp_tally_add(&w->tally, &w->link, wc);
}

/* Polls for all workers. Returns an errno, or whether @self has all its completions. */
static int poll_for_all(struct worker *self)
{
	struct soak *soak = self->soak;
	struct ib_wc wcs[WINDOW];
	int count;

	guard(mutex)(&soak->polling);
	while (!ulp_tally_complete(&self->tally, &self->link)) {
		count = ib_poll_cq(soak->cq, 1 + ulp_random(&self->random, WINDOW), wcs);
		if (count <= 0)
			return count;
		for (int i = 0; i < count; i++)
			account(soak, &wcs[i]);
	}
	return true;
}

static int post_burst(struct ulp_test *t, struct worker *self, struct ulp_link *link)
{
	for (u32 count = 1 + ulp_random(&self->random, WINDOW); count; count--)
		ULP_TRY(t, ulp_post_message(t, link));
	atomic_inc(&self->soak->bursts);
	return 0;
}

static int work(struct ulp_test *t, void *data)
{
	struct worker *self = data;
	struct ib_cq *cq = self->soak->cq;
	u32 qps = 0;

	for (u32 round = 0; !kthread_should_stop(); round++) {
		int state;

		ULP_TRY(t, post_burst(t, self, &self->link));
		if (round % BURSTS_PER_QP == 0) {
			struct ulp_link doomed;

			ULP_TRY(t, ulp_link_on(t, &doomed, cq, cq, WINDOW));
			ULP_TRY(t, post_burst(t, self, &doomed));
			ulp_release_to(t, NULL);
			qps += 2;
		}
		/* The burst stays pending through some resizes, unless another worker polls. */
		msleep(PAUSE_MS);
		ULP_CHECK(t, ulp_await(state = poll_for_all(self)), "stalled");
		ULP_EXPECT(t, state, true);
	}
	ulp_count(t, "qps_destroyed", qps);
	return 0;
}

static int resize_often(struct ulp_test *t, struct soak *soak, u32 resizes)
{
	struct rnd_state random;
	u32 size = 0;

	prandom_seed_state(&random, WORKERS);
	for (u32 i = 0; i < resizes; i++) {
		size = (size + 1 + ulp_random(&random, NR_SIZES - 1)) % NR_SIZES;
		ULP_TRY(t, ulp_resize(t, soak->cq, ((MIN_CQE + 1) << size) - 1));
		ULP_CHECK(t, ulp_await(atomic_read(&soak->bursts) > i / RESIZES_PER_BURST),
			  "the traffic has stopped");
	}
	ulp_count(t, "resizes", resizes);
	return 0;
}

static int resize_soak(struct ulp_test *t)
{
	struct soak *soak = ulp_alloc(t, sizeof(*soak));
	struct worker *w;
	int ret;

	ULP_CHECK(t, soak, "no memory");
	mutex_init(&soak->polling);
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, MIN_CQE, NULL, &soak->cq));
	for (w = soak->workers; w < soak->workers + WORKERS; w++) {
		w->soak = soak;
		prandom_seed_state(&w->random, w - soak->workers);
		ULP_TRY(t, ulp_link_on(t, &w->link, soak->cq, soak->cq, WINDOW));
	}
	for (w = soak->workers; w < soak->workers + WORKERS; w++)
		ULP_TRY(t, ulp_spawn(t, work, w, &w->thread));

	ret = resize_often(t, soak, READ_ONCE(soak_resizes));
	for (w = soak->workers; w < soak->workers + WORKERS; w++)
		ret = ulp_join(t, w->thread) ?: ret;
	for (w = soak->workers; w < soak->workers + WORKERS; w++)
		ret = ulp_tally_report(t, &w->tally, &w->link) ?: ret;
	return ret ?: ulp_expect_empty(t, soak->cq);
}

const struct ulp_case ulp_soak_cases[] = {
	ULP_RESIZE_CASE(resize_soak),
	{}
};
