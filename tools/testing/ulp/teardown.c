// SPDX-License-Identifier: GPL-2.0
/* Objects that are destroyed while the device or another thread is busy with them. */

#include "ulp.h"

#define ROUNDS 100

/* The QP's last event, and the CQ's for the flushed send, are under way when both go. */
static int destroy_with_events_due(struct ulp_test *t)
{
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = 2, .max_send_sge = 1 },
		.qp_type = IB_QPT_RC,
	};
	struct ib_send_wr send = { .opcode = IB_WR_SEND };
	unsigned int qp_events = 0;
	struct ulp_link link;
	void *mark;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_srq(t, 7, &attr.srq));
	mark = ulp_mark(t);
	for (int round = 0; round < ROUNDS; round++) {
		ULP_TRY(t, ulp_create_cq(t, 7, &t->completed, &attr.send_cq));
		attr.recv_cq = attr.send_cq;
		ULP_TRY(t, ulp_link_with(t, &link, &attr));
		ULP_TRY(t, ib_req_notify_cq(attr.send_cq, IB_CQ_NEXT_COMP));
		ULP_TRY(t, ib_modify_qp(link.responder, &error, IB_QP_STATE));
		ULP_TRY(t, ib_post_send(link.responder, &send, NULL));
		ulp_release_to(t, mark);
		qp_events += test_and_clear_bit(IB_EVENT_QP_LAST_WQE_REACHED, &t->events);
	}
	ulp_count(t, "qp_events", qp_events);
	ULP_CHECK(t, qp_events && completion_done(&t->completed), "no events came in time");
	return 0;
}

static int churn_qps(struct ulp_test *t, void *data)
{
	struct ib_cq **cqs = data;
	void *mark = ulp_mark(t);
	struct ulp_link link;

	for (int round = 0; round < ROUNDS; round++) {
		ULP_TRY(t, ulp_link_on(t, &link, cqs[0], cqs[1], 4));
		ULP_TRY(t, ulp_post_message(t, &link));
		ulp_release_to(t, mark);
	}
	return 0;
}

/* A driver that locks a QP's send CQ and then its receive CQ would deadlock. */
static int destroy_with_swapped_cqs(struct ulp_test *t)
{
	struct ib_cq **cqs = ulp_alloc(t, 3 * sizeof(*cqs));
	struct ulp_thread *other;

	ULP_CHECK(t, cqs, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &cqs[0]));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &cqs[1]));
	cqs[2] = cqs[0];
	ULP_TRY(t, ulp_spawn(t, churn_qps, cqs + 1, &other));
	ULP_TRY(t, churn_qps(t, cqs));
	ULP_TRY(t, ulp_join(t, other));
	ULP_TRY(t, ulp_expect_empty(t, cqs[0]));
	return ulp_expect_empty(t, cqs[1]);
}

#define SWEPT 200

/* Takes the completions of @data, a link, from among those of a QP that is being reset. */
static int poll_survivors(struct ulp_test *t, void *data)
{
	struct ulp_link *link = data;
	struct ib_wc wc;

	while (link->consumed != link->produced) {
		ULP_CHECK(t, ulp_await(ib_poll_cq(link->recv_cq, 1, &wc) == 1), "%u is lost",
			  link->consumed);
		if (wc.qp != link->responder)
			continue;
		ULP_CHECK(t, ulp_is_message(&wc, link->consumed), "%u is out of order",
			  link->consumed);
		link->consumed++;
		fsleep(50);
	}
	return 0;
}

/* The CQ is polled between the steps in which the QP's completions are removed. */
static int reset_qp_while_polling(struct ulp_test *t)
{
	struct ulp_link survivor, victim;
	struct ulp_thread *poller;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &survivor, 2 * SWEPT, SWEPT));
	for (int round = 0; round < 5; round++) {
		void *start = ulp_mark(t);

		ULP_TRY(t, ulp_link_on(t, &victim, survivor.send_cq, survivor.recv_cq, SWEPT));
		for (int i = 0; i < SWEPT / 10; i++) {
			ULP_TRY(t, ulp_produce(t, &victim, 10));
			ULP_TRY(t, ulp_produce(t, &survivor, 10));
		}
		ULP_TRY(t, ulp_spawn(t, poll_survivors, &survivor, &poller));
		ULP_TRY(t, ulp_move(victim.responder, IB_QPS_RESET));
		ULP_TRY(t, ulp_join(t, poller));
		ULP_TRY(t, ulp_expect_empty(t, survivor.recv_cq));
		ulp_release_to(t, start);
	}
	return 0;
}

const struct ulp_case ulp_teardown_cases[] = {
	ULP_CASE(reset_qp_while_polling),
	ULP_CASE(destroy_with_events_due),
	ULP_CASE(destroy_with_swapped_cqs),
	{}
};
