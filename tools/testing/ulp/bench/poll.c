// SPDX-License-Identifier: GPL-2.0
/* What it costs to get completions. Half of those that are polled are sends', half receives'. */

#include "bench.h"

#define BATCH 16

/* Links whose QPs all complete on the same two CQs. */
struct crowd {
	struct ib_qp_init_attr attr;
	struct ulp_link links[500];
	u32 count;
	struct ib_wc wcs[BATCH];
};

/* Makes @count links, and @idle QPs after each. */
static int gather(struct ulp_test *t, struct crowd **made, u32 count, u32 idle)
{
	struct crowd *crowd = *made = ulp_alloc(t, sizeof(*crowd));
	u32 depth = count == 1 ? BATCH : 1;

	ULP_CHECK(t, crowd, "no memory");
	crowd->count = count;
	crowd->attr = (struct ib_qp_init_attr){ .cap = { depth, depth, 1, 1 }, .qp_type = IB_QPT_RC };
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 1023, NULL, &crowd->attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, 1023, NULL, &crowd->attr.recv_cq));
	for (u32 i = 0; i < count; i++) {
		ULP_TRY(t, ulp_link_with(t, &crowd->links[i], &crowd->attr));
		for (u32 n = 0; n < idle; n++) {
			struct ib_qp_init_attr attr = crowd->attr;
			struct ib_qp *qp;

			ULP_TRY(t, ulp_create_qp(t, &attr, &qp));
		}
	}
	return 0;
}

/* Polls batches of @batch, in which no link has two completions unless it is alone. */
static int poll(struct ulp_test *t, struct crowd *crowd, u32 batch, const char *name)
{
	struct ib_cq *cqs[] = { crowd->attr.send_cq, crowd->attr.recv_cq };
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct ib_wc *wcs = crowd->wcs;
	/* A prime, so that the links come in no order that suits a table. */
	const u32 step = 211;
	u32 next = 0;

	ULP_CHECK(t, series, "no memory");
	for (int i = 0; i < BENCH_SAMPLES; i++) {
		for (u32 n = 0; n < batch; n++, next += step)
			ULP_TRY(t, ulp_post_message(t, &crowd->links[next % crowd->count]));
		for (int side = 0; side < ARRAY_SIZE(cqs); side++) {
			struct ib_cq *cq = cqs[side];

			ULP_EXPECT(t, bench_span(t, &series->samples[i], ib_poll_cq(cq, batch, wcs)), batch);
			for (u32 n = 0; n < batch; n++)
				ULP_EXPECT(t, wcs[n].status, IB_WC_SUCCESS);
		}
	}
	bench_report(t, name, series, ARRAY_SIZE(cqs) * batch);
	return 0;
}

static int poll_one_qp(struct ulp_test *t)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct crowd *crowd;
	struct ib_cq *cq;

	ULP_CHECK(t, series, "no memory");
	ULP_TRY(t, gather(t, &crowd, 1, 0));
	ULP_TRY(t, poll(t, crowd, BATCH, "poll_cq"));
	ULP_TRY(t, poll(t, crowd, 1, "poll_cq_one"));
	cq = crowd->attr.recv_cq;
	for (int i = 0; i < BENCH_SAMPLES; i++)
		ULP_TRY(t, bench_span(t, &series->samples[i], ib_poll_cq(cq, BATCH, crowd->wcs)));
	bench_report(t, "poll_cq_empty", series, 1);
	return 0;
}

static int poll_1000_qps(struct ulp_test *t)
{
	struct crowd *crowd;

	ULP_TRY(t, gather(t, &crowd, ARRAY_SIZE(crowd->links), 0));
	return poll(t, crowd, BATCH, "poll_cq_many_qps");
}

static int poll_10000_qps(struct ulp_test *t)
{
	struct crowd *crowd;

	ULP_TRY(t, gather(t, &crowd, 100, 98));
	return poll(t, crowd, BATCH, "poll_cq_many_qps");
}

static int poll_100000_qps(struct ulp_test *t)
{
	struct crowd *crowd;

	ULP_TRY(t, gather(t, &crowd, 100, 998));
	return poll(t, crowd, BATCH, "poll_cq_many_qps");
}

static int arm(struct ulp_test *t, struct ib_cq *cq, enum ib_cq_notify_flags flags, const char *name)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));

	ULP_CHECK(t, series, "no memory");
	for (int i = 0; i < BENCH_SAMPLES; i++)
		ULP_TRY(t, bench_span(t, &series->samples[i], ib_req_notify_cq(cq, flags)));
	bench_report(t, name, series, 1);
	return 0;
}

static int arm_cq(struct ulp_test *t)
{
	struct crowd *crowd;

	ULP_TRY(t, gather(t, &crowd, 1, 0));
	ULP_TRY(t, arm(t, crowd->attr.recv_cq, IB_CQ_NEXT_COMP, "arm_cq"));
	return arm(t, crowd->attr.recv_cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS,
		   "arm_cq_flagged");
}

static void note_time(struct ib_cq *cq, void *time)
{
	WRITE_ONCE(*(u64 *)time, bench_clock());
}

static void release_cq(void *cq)
{
	ib_destroy_cq(cq);
}

/* A link whose receive CQ notes the time of its events. */
struct interrupted {
	struct ulp_link link;
	u64 handled;
	struct ib_wc wcs[BATCH];
};

/*
 * Measures from the moment that it lets in an interrupt, which should be waiting. Returns 0 if
 * that was so, 1 if it was not, or an error.
 */
typedef int (*on_interrupt)(struct ulp_test *t, struct interrupted *it, struct bench_cost *cost);

/* Instructions count until the consumer's handler, and all else until the interrupt has returned. */
static int until_handler(struct ulp_test *t, struct interrupted *it, struct bench_cost *cost)
{
	struct bench_footprint footprint = {};
	u64 start, handled;

	bench_add_activity(t->function, cost, -1);
	bench_mark(BENCH_START, footprint);
	start = bench_clock();
	local_irq_enable();
	bench_mark(0, footprint);
	handled = READ_ONCE(it->handled);
	bench_mark(BENCH_END, footprint);
	bench_add_activity(t->function, cost, 1);
	bench_add_footprint(cost, &footprint);
	cost->of[BENCH_INSTRUCTIONS] = handled - start;
	return !handled;
}

static __always_inline int run_napi(struct interrupted *it, struct ib_cq *cq)
{
	local_irq_enable();
	/* The interrupt comes after one more instruction. */
	nop();
	barrier();
	if (!READ_ONCE(it->handled))
		return 1;
	if (ib_poll_cq(cq, BATCH, it->wcs) != 1 ||
	    ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) ||
	    ib_poll_cq(cq, BATCH, it->wcs))
		return -EPROTO;
	it->link.consumed++;
	return 0;
}

static int whole_cycle(struct ulp_test *t, struct interrupted *it, struct bench_cost *cost)
{
	return bench_span(t, cost, run_napi(it, it->link.recv_cq));
}

static int interrupt_once(struct ulp_test *t, struct interrupted *it, on_interrupt measure,
			  struct bench_cost *cost)
{
	struct ulp_link *link = &it->link;
	u32 number = link->produced;
	struct bench_cost ignored;
	int posted, late;

	*cost = (struct bench_cost){};
	it->handled = 0;
	ULP_TRY(t, ib_req_notify_cq(link->recv_cq, IB_CQ_NEXT_COMP));
	local_irq_disable();
	posted = ulp_post_message(t, link);
	/* Each takes the host's time, and few instructions. */
	for (int i = 0; i < 8; i++)
		bench_add_activity(t->function, &ignored, 0);
	late = measure(t, it, cost);

	ULP_TRY(t, posted);
	ULP_CHECK(t, late >= 0, "the CQ did not hold just that message");
	ULP_CHECK(t, ulp_await(READ_ONCE(it->handled)), "no completion event");
	ULP_TRY(t, ulp_expect_wc(t, link->send_cq, number, IB_WC_SEND, it->wcs));
	ULP_TRY(t, ulp_drain(t, link));
	return late;
}

static int interrupts(struct ulp_test *t, on_interrupt measure, const char *name)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct interrupted *it = ulp_alloc(t, sizeof(*it));
	struct ib_cq *send_cq, *recv_cq;

	ULP_CHECK(t, series && it, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, BATCH, NULL, &send_cq));
	recv_cq = ib_create_cq(t->dev, note_time, NULL, &it->handled, &(struct ib_cq_init_attr){ BATCH });
	ULP_TRY(t, PTR_ERR_OR_ZERO(recv_cq));
	ULP_TRY(t, ulp_defer(t, release_cq, recv_cq));
	ULP_TRY(t, ulp_link_on(t, &it->link, send_cq, recv_cq, BATCH));
	for (int i = 0, tries = 0; i < BENCH_SAMPLES; tries++) {
		int late = interrupt_once(t, it, measure, &series->samples[i]);

		ULP_TRY(t, min(late, 0));
		ULP_CHECK(t, tries < 100 * BENCH_SAMPLES, "the host is too busy to interrupt in time");
		i += !late;
	}
	bench_report(t, name, series, 1);
	return 0;
}

static int interrupt(struct ulp_test *t)
{
	return interrupts(t, until_handler, "interrupt");
}

static int napi_cycle(struct ulp_test *t)
{
	return interrupts(t, whole_cycle, "napi_cycle");
}

const struct ulp_case bench_poll_cases[] = {
	ULP_CASE(poll_one_qp),
	ULP_CASE(poll_1000_qps),
	ULP_CASE(poll_10000_qps),
	ULP_CASE(poll_100000_qps),
	ULP_CASE(arm_cq),
	ULP_CASE(interrupt),
	ULP_CASE(napi_cycle),
	{}
};
