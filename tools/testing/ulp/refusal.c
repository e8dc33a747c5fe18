// SPDX-License-Identifier: GPL-2.0
/* Resizes that must be refused, and leave the CQ as it was. */

#include <rdma/restrack.h>

#include "ulp.h"

/* A CQ of 15 entries, with 8 completions pending across the end of its ring. */
static int create_busy_link(struct ulp_test *t, struct ulp_link *link)
{
	ULP_TRY(t, ulp_link_create(t, link, 15, 32));
	ULP_TRY(t, ulp_advance(t, link, 13));
	return ulp_produce(t, link, 8);
}

static int expect_unharmed(struct ulp_test *t, struct ulp_link *link)
{
	ULP_EXPECT(t, link->recv_cq->cqe, 15);
	ULP_TRY(t, ulp_exercise(t, link));
	ULP_TRY(t, ulp_produce(t, link, 5));
	ULP_TRY(t, ulp_resize(t, link->recv_cq, 31));
	return ulp_exercise(t, link);
}

static int expect_invalid(struct ulp_test *t, u32 cqe)
{
	struct ulp_link link;

	ULP_TRY(t, create_busy_link(t, &link));
	ULP_EXPECT(t, t->resize_cq(link.recv_cq, cqe), -EINVAL);
	return expect_unharmed(t, &link);
}

static int resize_bad_size(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, expect_invalid(t, 0));
	ULP_TRY(t, expect_invalid(t, t->dev->attrs.max_cqe + 1));
	ULP_TRY(t, expect_invalid(t, 1U << 31));
	ULP_TRY(t, expect_invalid(t, UINT_MAX));
	return 0;
}

static int resize_below_pending(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, expect_invalid(t, 1));
	ULP_TRY(t, expect_invalid(t, 7));
	return 0;
}

/* To be run on a device that mlxrs does not drive. */
static int resize_foreign_cq(struct ulp_test *t)
{
	struct ib_cq *cq;
	int cqe;

	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &cq));
	cqe = cq->cqe;
	ULP_EXPECT(t, t->resize_cq(cq, 255), -EOPNOTSUPP);
	ULP_EXPECT(t, cq->cqe, cqe);
	return 0;
}

/* Returns some user CQ's entry with a reference, which keeps the CQ alive. */
static struct rdma_restrack_entry *find_user_cq(struct ib_device *dev)
{
	for (u32 id = 0; id <= U16_MAX; id++) {
		struct rdma_restrack_entry *res = rdma_restrack_get_byid(dev, RDMA_RESTRACK_CQ, id);

		if (IS_ERR(res))
			continue;
		if (!rdma_is_kernel_res(res))
			return res;
		rdma_restrack_put(res);
	}
	return NULL;
}

static void release_entry(void *res)
{
	rdma_restrack_put(res);
}

/* To be run while a process has a CQ on the device. */
static int resize_user_cq(struct ulp_test *t)
{
	struct rdma_restrack_entry *res;
	struct ib_cq *cq;
	int cqe;

	ULP_CHECK(t, ulp_await(res = find_user_cq(t->dev)), "no process has a CQ");
	ULP_TRY(t, ulp_defer(t, release_entry, res));
	cq = container_of(res, struct ib_cq, res);
	cqe = cq->cqe;
	ULP_EXPECT(t, t->resize_cq(cq, 2 * cqe + 1), -EINVAL);
	ULP_EXPECT(t, cq->cqe, cqe);
	return 0;
}

static int resize_expecting_failure(struct ulp_test *t, void *cq)
{
	ULP_EXPECT(t, t->resize_cq(cq, 63), -EIO);
	return 0;
}

/*
 * To be run while firmware switches rings and never answers. The poller follows
 * it to the new ring meanwhile, and what is there outlasts the reset.
 */
static int resize_unanswered(struct ulp_test *t)
{
	struct ulp_thread *resizer;
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_busy_link(t, &link));
	ULP_TRY(t, ulp_spawn(t, resize_expecting_failure, link.recv_cq, &resizer));
	ULP_TRY(t, ulp_drain(t, &link));
	for (int round = 0; round < 50; round++) {
		ULP_TRY(t, ulp_advance(t, &link, 5));
		msleep(100);
	}
	/* More than the old ring holds. */
	ULP_TRY(t, ulp_produce(t, &link, 30));
	ULP_TRY(t, ulp_join(t, resizer));
	return ulp_drain(t, &link);
}

/* The same with no poller, so that the resizer must find what is in the new ring. */
static int resize_unanswered_unpolled(struct ulp_test *t)
{
	struct ulp_thread *resizer;
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_busy_link(t, &link));
	ULP_TRY(t, ulp_spawn(t, resize_expecting_failure, link.recv_cq, &resizer));
	for (int round = 0; round < 6; round++) {
		msleep(500);
		ULP_TRY(t, ulp_produce(t, &link, 1));
	}
	ULP_TRY(t, ulp_join(t, resizer));
	return ulp_drain(t, &link);
}

/* To be run while a ConnectX reports success and writes no marker. */
static int resize_without_marker(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_busy_link(t, &link));
	ULP_TRY(t, resize_expecting_failure(t, link.recv_cq));
	ULP_CHECK(t, ulp_await(test_bit(IB_EVENT_CQ_ERR, &t->events)), "no CQ error event");
	return ulp_drain(t, &link);
}

#define POOL_CLAIM 3000

static void release_claim(void *cq)
{
	ib_cq_pool_put(cq, POOL_CLAIM);
}

static int resize_pool_cq(struct ulp_test *t)
{
	struct ib_cq *cq = ib_cq_pool_get(t->dev, POOL_CLAIM, 0, IB_POLL_SOFTIRQ);
	int cqe;

	ULP_TRY(t, PTR_ERR_OR_ZERO(cq));
	ULP_TRY(t, ulp_defer(t, release_claim, cq));
	ULP_EXPECT(t, cq->cqe_used, POOL_CLAIM);
	cqe = cq->cqe;
	ULP_EXPECT(t, t->resize_cq(cq, 2047), -EBUSY);
	ULP_EXPECT(t, cq->cqe, cqe);
	ULP_TRY(t, ulp_resize(t, cq, 4095));
	return ulp_resize(t, cq, cqe);
}

#ifdef CONFIG_FAULT_INJECTION
#define MAX_ALLOCATIONS 1000

/*
 * Runs @attempt for each allocation of the call that it makes with ulp_failing().
 * failslab and fail_page_alloc must be set to include allocations that may sleep.
 */
int ulp_fail_each_allocation(struct ulp_test *t, ulp_attempt attempt)
{
	struct ulp_failure failure = { .injected = true };
	unsigned int refused = 0;

	for (failure.nth = 1; failure.injected; failure.nth++) {
		void *mark = ulp_mark(t);

		ULP_CHECK(t, failure.nth < MAX_ALLOCATIONS, "the allocations never end");
		ULP_CHECK(t, !attempt(t, &failure), "after allocation %u failed", failure.nth);
		/* Some allocations have a fallback, so success is allowed too. */
		ULP_CHECK(t, !failure.result || (failure.injected && failure.result == -ENOMEM),
			  "allocation %u: %d", failure.nth, failure.result);
		refused += !!failure.result;
		ulp_release_to(t, mark);
	}
	ulp_count(t, "refused", refused);
	ULP_CHECK(t, refused, "no attempt was refused");
	return 0;
}

static int resize_failing(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ulp_link link;

	ULP_TRY(t, create_busy_link(t, &link));
	if (ulp_failing(failure, t->resize_cq(link.recv_cq, 1023)))
		return expect_unharmed(t, &link);
	return ulp_drain(t, &link);
}

static int resize_without_memory(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, 0));
	return ulp_fail_each_allocation(t, resize_failing);
}
#endif

const struct ulp_case ulp_refusal_cases[] = {
	ULP_RESIZE_CASE(resize_bad_size),
	ULP_RESIZE_CASE(resize_below_pending),
	ULP_RESIZE_CASE(resize_foreign_cq),
	ULP_RESIZE_CASE(resize_user_cq),
	ULP_RESIZE_CASE(resize_pool_cq),
	ULP_RESIZE_CASE(resize_unanswered),
	ULP_RESIZE_CASE(resize_unanswered_unpolled),
	ULP_RESIZE_CASE(resize_without_marker),
#ifdef CONFIG_FAULT_INJECTION
	ULP_RESIZE_CASE(resize_without_memory),
#endif
	{}
};
