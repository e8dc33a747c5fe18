// SPDX-License-Identifier: GPL-2.0
/* Resizes of a kernel CQ in a known state. */

#include "ulp.h"

/* Resizes to @cqe, which must be one less than a power of two. */
int ulp_resize(struct ulp_test *t, struct ib_cq *cq, u32 cqe)
{
	ULP_TRY(t, t->resize_cq(cq, cqe));
	ULP_EXPECT(t, cq->cqe, cqe);
	return 0;
}

/* The runner checks that the driver counts none of these as a resize. */
static int resize_same_size(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 15, 16));
	ULP_TRY(t, ulp_produce(t, &link, 5));
	for (u32 cqe = 8; cqe <= 15; cqe++) {
		ULP_TRY(t, t->resize_cq(link.recv_cq, cqe));
		ULP_EXPECT(t, link.recv_cq->cqe, 15);
	}
	return ulp_exercise(t, &link);
}

static int resize_rounding(struct ulp_test *t)
{
	static const u32 sizes[][2] = { { 8, 15 }, { 1, 1 }, { 256, 511 }, { 255, 255 }, { 2, 3 } };
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	ULP_TRY(t, ulp_produce(t, &link, 1));
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		ULP_TRY(t, t->resize_cq(link.recv_cq, sizes[i][0]));
		ULP_EXPECT(t, link.recv_cq->cqe, sizes[i][1]);
	}
	return ulp_exercise(t, &link);
}

#define SMALL_RING 8

static int resize_at(struct ulp_test *t, u32 start, u32 pending, u32 cqe)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_link_create(t, &link, SMALL_RING - 1, 16));
	ULP_TRY(t, ulp_advance(t, &link, start));
	ULP_TRY(t, ulp_produce(t, &link, pending));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, cqe));
	return ulp_exercise(t, &link);
}

static int resize_every_position(struct ulp_test *t)
{
	static const struct {
		u32 pending, cqe;
	} plans[] = { { 0, 15 }, { 3, 15 }, { 7, 15 }, { 0, 3 }, { 1, 3 }, { 3, 3 } };

	ULP_TRY(t, ulp_open(t, 0));
	for (u32 start = 0; start < 2 * SMALL_RING; start++) {
		for (int i = 0; i < ARRAY_SIZE(plans); i++) {
			u32 pending = plans[i].pending, cqe = plans[i].cqe;
			void *mark = ulp_mark(t);

			ULP_CHECK(t, !resize_at(t, start, pending, cqe),
				  "start %u, %u pending, size %u", start, pending, cqe);
			ulp_release_to(t, mark);
		}
	}
	return 0;
}

/* Resizes with no poll between, adding @step completions before each. */
static int resize_unpolled(struct ulp_test *t, u32 pending, u32 step)
{
	static const u32 sizes[] = { 63, 7, 15, 7, 31, 7 };
	struct ulp_link link;

	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	ULP_TRY(t, ulp_advance(t, &link, 6));
	ULP_TRY(t, ulp_produce(t, &link, pending));
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		ULP_TRY(t, ulp_produce(t, &link, step));
		ULP_TRY(t, ulp_resize(t, link.recv_cq, sizes[i]));
	}
	return ulp_exercise(t, &link);
}

static int resize_back_to_back(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, resize_unpolled(t, 0, 0));
	ULP_TRY(t, resize_unpolled(t, 7, 0));
	ULP_TRY(t, resize_unpolled(t, 0, 1));
	return 0;
}

static int resize_many_pending(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 4095, 8192));
	ULP_TRY(t, ulp_advance(t, &link, 1000));
	ULP_TRY(t, ulp_produce(t, &link, 4095));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, 16383));
	ULP_TRY(t, ulp_produce(t, &link, 2000));
	ULP_EXPECT(t, t->resize_cq(link.recv_cq, 4095), -EINVAL);
	ULP_TRY(t, ulp_consume(t, &link, 2000));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, 4095));
	return ulp_drain(t, &link);
}

static int resize_to_maximum(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 15, 256));
	ULP_TRY(t, ulp_produce(t, &link, 9));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, t->dev->attrs.max_cqe));
	ULP_TRY(t, ulp_produce(t, &link, 200));
	ULP_TRY(t, ulp_consume(t, &link, 200));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, 15));
	return ulp_exercise(t, &link);
}

/* ib_core stops polling at the first short batch, so one call must cross the rings. */
static int resize_then_poll_once(struct ulp_test *t)
{
	struct ulp_link link;
	struct ib_wc wcs[7];

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 16));
	ULP_TRY(t, ulp_produce(t, &link, 3));
	ULP_TRY(t, ulp_resize(t, link.recv_cq, 15));
	ULP_TRY(t, ulp_produce(t, &link, 3));
	ULP_EXPECT(t, ib_poll_cq(link.recv_cq, ARRAY_SIZE(wcs), wcs), 6);
	for (; link.consumed < 6; link.consumed++)
		ULP_CHECK(t, ulp_is_message(&wcs[link.consumed], link.consumed),
			  "completion %u is wrong", link.consumed);
	return ulp_exercise(t, &link);
}

static int arm_reporting(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
}

static int missed_events(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	ULP_EXPECT(t, arm_reporting(link.recv_cq), 0);
	ULP_TRY(t, ulp_produce(t, &link, 1));
	ULP_CHECK(t, arm_reporting(link.recv_cq) > 0, "missed a pending completion");
	ULP_EXPECT(t, ib_req_notify_cq(link.recv_cq, IB_CQ_NEXT_COMP), 0);
	ULP_TRY(t, ulp_resize(t, link.recv_cq, 31));
	ULP_CHECK(t, arm_reporting(link.recv_cq) > 0, "missed a completion in the old ring");
	ULP_TRY(t, ulp_drain(t, &link));
	ULP_EXPECT(t, arm_reporting(link.recv_cq), 0);

	ULP_TRY(t, ulp_resize(t, link.recv_cq, 3));
	ULP_TRY(t, ulp_produce(t, &link, 1));
	ULP_CHECK(t, arm_reporting(link.recv_cq) > 0, "missed a completion in the new ring");
	ULP_TRY(t, ulp_drain(t, &link));
	ULP_EXPECT(t, arm_reporting(link.recv_cq), 0);
	return 0;
}

static int resize_keeps_arming(struct ulp_test *t)
{
	static const u32 sizes[] = { 63, 3 };
	struct ib_cq *send_cq, *recv_cq;
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 7, NULL, &send_cq));
	ULP_TRY(t, ulp_create_cq(t, 7, &t->completed, &recv_cq));
	ULP_TRY(t, ulp_link_on(t, &link, send_cq, recv_cq, 4));
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		ULP_TRY(t, ib_req_notify_cq(recv_cq, IB_CQ_NEXT_COMP));
		ULP_TRY(t, ulp_resize(t, recv_cq, sizes[i]));
		ULP_TRY(t, ulp_produce(t, &link, 1));
		ULP_CHECK(t, wait_for_completion_timeout(&t->completed, ULP_PATIENCE),
			  "the resize to %u disarmed the CQ", sizes[i]);
		ULP_TRY(t, ulp_drain(t, &link));
	}
	return 0;
}

const struct ulp_case ulp_resize_cases[] = {
	ULP_RESIZE_CASE(resize_same_size),
	ULP_RESIZE_CASE(resize_rounding),
	ULP_RESIZE_CASE(resize_every_position),
	ULP_RESIZE_CASE(resize_back_to_back),
	ULP_RESIZE_CASE(resize_many_pending),
	ULP_RESIZE_CASE(resize_to_maximum),
	ULP_RESIZE_CASE(resize_then_poll_once),
	ULP_RESIZE_CASE(missed_events),
	ULP_RESIZE_CASE(resize_keeps_arming),
	{}
};
