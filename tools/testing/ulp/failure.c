// SPDX-License-Identifier: GPL-2.0
/* What a consumer sees of a device that fails. */

#include <linux/kthread.h>

#include "ulp.h"

static int expect_flushed(struct ulp_test *t, struct ib_cq *cq, u64 wr_id)
{
	struct ib_wc wc;

	ULP_EXPECT(t, ib_poll_cq(cq, 1, &wc), 1);
	ULP_EXPECT(t, wc.status, IB_WC_WR_FLUSH_ERR);
	ULP_CHECK(t, wc.wr_id == wr_id, "%#llx was flushed, not %#llx", wc.wr_id, wr_id);
	return 0;
}

static void release_cq(void *cq)
{
	ib_free_cq(cq);
}

/* ib_drain_qp() needs a CQ that ib_core polls. */
static int create_link_on_srq(struct ulp_test *t, struct ulp_link *link)
{
	struct ib_cq *cq = ib_alloc_cq(t->dev, NULL, 15, 0, IB_POLL_SOFTIRQ);
	struct ib_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 4, .max_send_sge = 1 },
		.qp_type = IB_QPT_RC,
	};

	ULP_TRY(t, PTR_ERR_OR_ZERO(cq));
	ULP_TRY(t, ulp_defer(t, release_cq, cq));
	ULP_TRY(t, ulp_create_srq(t, 7, &attr.srq));
	return ulp_link_with(t, link, &attr);
}

/* Shows a CQ of 1,023 entries, after which the device must be made to fail, and waits for that. */
static int await_failure(struct ulp_test *t, struct ib_cq *with_event)
{
	struct ib_cq *sign;

	ULP_TRY(t, ib_req_notify_cq(with_event, IB_CQ_NEXT_COMP));
	ULP_TRY(t, ulp_create_cq(t, 1023, NULL, &sign));
	ULP_CHECK(t, wait_for_completion_timeout(&t->completed, 3 * ULP_PATIENCE), "no wake-up");
	return 0;
}

static int post_empty(struct ib_qp *qp, u64 wr_id, int send_flags)
{
	struct ib_send_wr send = { .wr_id = wr_id, .opcode = IB_WR_SEND, .send_flags = send_flags };

	return ib_post_send(qp, &send, NULL);
}

enum { SIGNALLED = 100, UNSIGNALLED, DRAIN };

/* Leaves unsignalled sends that have succeeded, and two sends that wait for a receive. */
static int start_selective_link(struct ulp_test *t, struct ulp_link *link)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};

	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &attr.recv_cq));
	ULP_TRY(t, ulp_link_with(t, link, &attr));
	for (int i = 0; i < 3; i++)
		ULP_TRY(t, ulp_post_message(t, link));
	ULP_TRY(t, ulp_drain(t, link));
	ULP_TRY(t, post_empty(link->requester, SIGNALLED, IB_SEND_SIGNALED));
	ULP_TRY(t, post_empty(link->requester, UNSIGNALLED, 0));
	return 0;
}

/* Its consumer may have freed what the ID of an earlier unsignalled send points to. */
static int expect_selective_flush(struct ulp_test *t, struct ulp_link *link)
{
	ULP_TRY(t, ulp_move(link->requester, IB_QPS_ERR));
	ULP_TRY(t, post_empty(link->requester, DRAIN, 0));
	ULP_TRY(t, expect_flushed(t, link->send_cq, SIGNALLED));
	ULP_TRY(t, expect_flushed(t, link->send_cq, DRAIN));
	return ulp_expect_empty(t, link->send_cq);
}

static int flush_after_failure(struct ulp_test *t)
{
	struct ib_recv_wr waiting = { .wr_id = 77 };
	struct ib_cq *send_cq, *recv_cq;
	struct ulp_link link, shared, selective;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_link_on_srq(t, &shared));
	ULP_TRY(t, start_selective_link(t, &selective));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &send_cq));
	ULP_TRY(t, ulp_create_cq(t, 15, &t->completed, &recv_cq));
	ULP_TRY(t, ulp_link_on(t, &link, send_cq, recv_cq, 8));
	ULP_TRY(t, ulp_advance(t, &link, 20));
	/* This send succeeds, but is not polled in time. */
	ULP_TRY(t, ulp_post_message(t, &link));
	ULP_TRY(t, ulp_consume(t, &link, 1));
	ULP_TRY(t, ib_post_recv(link.responder, &waiting, NULL));

	ULP_TRY(t, await_failure(t, recv_cq));
	ULP_TRY(t, expect_flushed(t, recv_cq, waiting.wr_id));
	ULP_TRY(t, expect_flushed(t, send_cq, link.consumed - 1));
	ULP_TRY(t, ulp_expect_empty(t, send_cq));

	ULP_TRY(t, ulp_post_message(t, &link));
	ULP_TRY(t, expect_flushed(t, send_cq, link.consumed));
	ULP_TRY(t, expect_flushed(t, recv_cq, ULP_RECEIVE | link.consumed));
	ULP_TRY(t, ulp_expect_empty(t, recv_cq));

	ib_drain_qp(shared.responder);
	ULP_CHECK(t, test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &t->events), "no last-WQE event");
	return expect_selective_flush(t, &selective);
}

#define RESETS 20000

/* A reset may drop requests, but none comes twice or from a slot that it has emptied. */
static int poll_flushes(struct ulp_test *t, void *cq)
{
	u64 flushed = 0, last = 0;
	struct ib_wc wc;

	while (!kthread_should_stop()) {
		if (ib_poll_cq(cq, 1, &wc) == 1) {
			ULP_CHECK(t, wc.wr_id > last, "%llu came after %llu", wc.wr_id, last);
			last = wc.wr_id;
			flushed++;
		}
		cond_resched();
	}
	ulp_count(t, "flushed", flushed);
	ULP_CHECK(t, flushed, "no request was flushed before its reset");
	return 0;
}

static int reset_during_flush(struct ulp_test *t)
{
	struct ib_recv_wr waiting = {};
	struct ib_cq *send_cq, *recv_cq;
	struct ulp_thread *poller;
	struct ulp_link link;
	u64 wr_id = 0;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &send_cq));
	ULP_TRY(t, ulp_create_cq(t, 15, &t->completed, &recv_cq));
	ULP_TRY(t, ulp_link_on(t, &link, send_cq, recv_cq, 8));
	ULP_TRY(t, ib_post_recv(link.requester, &waiting, NULL));
	ULP_TRY(t, await_failure(t, recv_cq));

	ULP_TRY(t, ulp_spawn(t, poll_flushes, send_cq, &poller));
	for (int round = 0; round < RESETS && !ulp_has_ended(poller); round++) {
		ULP_TRY(t, ulp_move(link.requester, IB_QPS_RESET));
		for (int i = 0; i < 8; i++)
			ULP_TRY(t, post_empty(link.requester, ++wr_id, 0));
		cond_resched();
	}
	return ulp_join(t, poller);
}

#define STRAYS 30

/* To be run while that many completions name a QP or a request that does not exist. */
static int stray_completions(struct ulp_test *t)
{
	struct ib_rdma_wr write = { .wr.opcode = IB_WR_RDMA_WRITE };
	struct ulp_link link;
	struct ib_wc wc;
	int ret;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 63, 128));
	for (int i = 0; i < STRAYS; i++) {
		ULP_TRY(t, ib_post_send(link.requester, &write.wr, NULL));
		ULP_CHECK(t, ulp_await(ret = ib_poll_cq(link.send_cq, 1, &wc)), "nothing came");
		ULP_EXPECT(t, ret, -EIO);
	}
	return ulp_exercise(t, &link);
}

const struct ulp_case ulp_failure_cases[] = {
	ULP_CASE(flush_after_failure),
	ULP_CASE(reset_during_flush),
	ULP_CASE(stray_completions),
	{}
};
