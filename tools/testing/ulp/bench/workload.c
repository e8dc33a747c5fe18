// SPDX-License-Identifier: GPL-2.0
/* The verbs that a ULP calls for one piece of its work, without the ULP's own code. */

#include "bench.h"

/* IPoIB and ib_core's CQs ask for this many completions at a time. */
#define BUDGET		16
#define DEPTH		16
#define READ_SIZE	SZ_4K
#define CAPSULE_SIZE	64

/* Polls @cq, which holds one completion. */
static int take_one(struct ulp_test *t, struct bench_cost *cost, struct ib_cq *cq, struct ib_wc *wcs,
		    enum ib_wc_opcode opcode)
{
	ULP_EXPECT(t, bench_span(t, cost, ib_poll_cq(cq, BUDGET, wcs)), 1);
	ULP_EXPECT(t, wcs->status, IB_WC_SUCCESS);
	ULP_EXPECT(t, wcs->opcode, opcode);
	return 0;
}

static int post_receive(struct ulp_test *t, struct bench_cost *cost, struct ib_qp *qp)
{
	struct ib_sge target = ulp_sge(t, SZ_16K, SZ_2K);
	struct ib_recv_wr wr = { .sg_list = &target, .num_sge = 1 };
	const struct ib_recv_wr *bad;

	return bench_span(t, cost, ib_post_recv(qp, &wr, &bad));
}

/* A datagram, at its sender and at its receiver. */
static int ipoib_packet(struct ulp_test *t)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct ib_wc *wcs = ulp_alloc(t, BUDGET * sizeof(*wcs));
	const struct ib_send_wr *bad;
	struct ib_qp *from, *to;
	struct ib_sge source;
	struct ib_ud_wr send;

	ULP_CHECK(t, series && wcs, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_ud_qp(t, 0, &from));
	ULP_TRY(t, ulp_create_ud_qp(t, 0, &to));
	ULP_TRY(t, ulp_datagram_to(t, to, &send));
	source = ulp_sge(t, 0, 1500);
	send.wr.sg_list = &source;
	send.wr.send_flags = IB_SEND_SIGNALED;
	for (int i = 0; i < BENCH_SAMPLES; i++) {
		struct bench_cost *cost = &series->samples[i];

		ULP_TRY(t, post_receive(t, cost, to));
		ULP_TRY(t, bench_span(t, cost, ib_post_send(from, &send.wr, &bad)));
		ULP_TRY(t, take_one(t, cost, from->send_cq, wcs, IB_WC_SEND));
		ULP_TRY(t, take_one(t, cost, to->recv_cq, wcs, IB_WC_RECV));
	}
	bench_report(t, "ipoib_packet", series, 1);
	return 0;
}

/*
 * A read of 4 KiB, at both ends. The host registers its buffer and sends a
 * command. The target writes the data, and its response invalidates the key.
 */
static int nvme_read(struct ulp_test *t)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct ib_wc *wcs = ulp_alloc(t, BUDGET * sizeof(*wcs));
	struct ib_qp_init_attr attr = {
		.cap = { DEPTH, DEPTH, 1, 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_sge capsule, data;
	struct ib_send_wr command = {
		.sg_list = &capsule,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	}, response = command;
	struct ib_rdma_wr write = {
		.wr = { .next = &response, .sg_list = &data, .num_sge = 1, .opcode = IB_WR_RDMA_WRITE },
	};
	struct bench_region region;
	struct ulp_link link;

	ULP_CHECK(t, series && wcs, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, DEPTH, NULL, &attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, DEPTH, NULL, &attr.recv_cq));
	ULP_TRY(t, ulp_link_with(t, &link, &attr));
	ULP_TRY(t, bench_alloc_region(t, &region, READ_SIZE));
	region.wr.wr.next = &command;
	region.wr.access |= IB_ACCESS_REMOTE_WRITE;
	capsule = ulp_sge(t, SZ_8K, CAPSULE_SIZE);
	data = ulp_sge(t, SZ_4K, READ_SIZE);
	write.remote_addr = t->dma;
	write.rkey = response.ex.invalidate_rkey = region.wr.key;
	response.opcode = IB_WR_SEND_WITH_INV;

	for (int i = 0; i < BENCH_SAMPLES; i++) {
		struct bench_cost *cost = &series->samples[i];

		ULP_TRY(t, post_receive(t, cost, link.requester));
		ULP_TRY(t, post_receive(t, cost, link.responder));
		ULP_TRY(t, bench_span(t, cost, bench_register(link.requester, &region)));
		ULP_TRY(t, take_one(t, cost, link.send_cq, wcs, IB_WC_SEND));
		ULP_TRY(t, take_one(t, cost, link.recv_cq, wcs, IB_WC_RECV));
		ULP_TRY(t, bench_span(t, cost, ib_post_send(link.responder, &write.wr, NULL)));
		ULP_TRY(t, take_one(t, cost, link.send_cq, wcs, IB_WC_SEND));
		ULP_TRY(t, take_one(t, cost, link.recv_cq, wcs, IB_WC_RECV));
	}
	bench_report(t, "nvme_read", series, 1);
	return 0;
}

/* All that a CPU does for one message. Returns the completions of the message before. */
static int turn(struct ulp_test *t, struct ulp_link *link)
{
	struct ib_wc wc;
	int taken = ib_poll_cq(link->send_cq, 1, &wc) + ib_poll_cq(link->recv_cq, 1, &wc);

	ib_req_notify_cq(link->recv_cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
	return ulp_post_message(t, link) ?: taken;
}

/*
 * The lines that CPUs would take from each other, each on a link and CQs of its
 * own. The links are made one after another, so their memory lies close.
 */
static int neighbours(struct ulp_test *t)
{
	struct ulp_link *links[8];
	u64 most = 0;

	ULP_TRY(t, ulp_open(t, 0));
	for (int i = 0; i < ARRAY_SIZE(links); i++) {
		links[i] = ulp_alloc(t, round_up(sizeof(*links[i]), SZ_128) + SZ_128);
		ULP_CHECK(t, links[i], "no memory");
		links[i] = PTR_ALIGN(links[i], SZ_128);
		ULP_TRY(t, ulp_link_create(t, links[i], 3, 2));
		ULP_TRY(t, ulp_post_message(t, links[i]));
	}
	for (int i = 0; i < BENCH_SAMPLES; i++) {
		struct bench_cost cost = {};
		int taken;

		scoped_guard(irqsave)
			taken = bench_span(t, &cost, turn(t, links[i % ARRAY_SIZE(links)]));
		ULP_EXPECT(t, taken, 2);
		if (i)
			most = max(most, cost.of[BENCH_SHARED_LINES]);
	}
	ulp_count(t, "neighbours.shared_lines", most);
	ulp_count(t, "neighbours.operations", 1);
	return 0;
}

const struct ulp_case bench_workload_cases[] = {
	ULP_CASE(ipoib_packet),
	ULP_CASE(nvme_read),
	ULP_CASE(neighbours),
	{}
};
