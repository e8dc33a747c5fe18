// SPDX-License-Identifier: GPL-2.0
/* What it costs to post requests. Each has one entry, and each send is signalled. */

#include "bench.h"

#define BATCH		16
#define DEPTH		128
#define MR_PAGES	4

static int take(struct ulp_test *t, struct ib_cq *cq, u32 count, enum ib_wc_opcode opcode)
{
	struct ib_wc wc;

	while (count--)
		ULP_TRY(t, ulp_expect_wc(t, cq, 0, opcode, &wc));
	return 0;
}

/* Sends the chain @send of @count messages to @to, over and over. A NULL name is not reported. */
static int exchange(struct ulp_test *t, struct ib_qp *from, struct ib_qp *to,
		    const struct ib_send_wr *send, u32 count, const char *send_name,
		    const char *receive_name)
{
	struct bench_series *series = ulp_alloc(t, 2 * sizeof(*series));
	struct ib_sge target = ulp_sge(t, SZ_1K, SZ_1K);
	struct ib_recv_wr receive = { .sg_list = &target, .num_sge = 1 };
	const struct ib_send_wr *bad_send;
	const struct ib_recv_wr *bad;
	struct ib_srq *srq = to->srq;

	ULP_CHECK(t, series, "no memory");
	for (int i = 0; i < BENCH_SAMPLES; i++) {
		struct bench_cost *sending = &series[0].samples[i], *receiving = &series[1].samples[i];

		for (u32 n = 0; n < count && srq; n++)
			ULP_TRY(t, bench_span(t, receiving, ib_post_srq_recv(srq, &receive, &bad)));
		for (u32 n = 0; n < count && !srq; n++)
			ULP_TRY(t, bench_span(t, receiving, ib_post_recv(to, &receive, &bad)));
		ULP_TRY(t, bench_span(t, sending, ib_post_send(from, send, &bad_send)));
		ULP_TRY(t, take(t, from->send_cq, count, IB_WC_SEND));
		ULP_TRY(t, take(t, to->recv_cq, count, IB_WC_RECV));
	}
	if (send_name)
		bench_report(t, send_name, &series[0], count);
	if (receive_name)
		bench_report(t, receive_name, &series[1], count);
	return 0;
}

static int create_link(struct ulp_test *t, struct ulp_link *link, struct ib_srq *srq)
{
	struct ib_qp_init_attr attr = {
		.srq = srq,
		.cap = { DEPTH, srq ? 0 : DEPTH, 1, !srq },
		.qp_type = IB_QPT_RC,
	};

	ULP_TRY(t, ulp_create_cq(t, DEPTH, NULL, &attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, DEPTH, NULL, &attr.recv_cq));
	return ulp_link_with(t, link, &attr);
}

static int post_connected(struct ulp_test *t)
{
	struct ib_send_wr *chain = ulp_alloc(t, BATCH * sizeof(*chain)), *last;
	struct ulp_link link, shared;
	struct ib_sge source;
	struct ib_srq *srq;

	ULP_CHECK(t, chain, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_srq(t, DEPTH, &srq));
	ULP_TRY(t, create_link(t, &link, NULL));
	ULP_TRY(t, create_link(t, &shared, srq));
	source = ulp_sge(t, 0, 64);
	last = &chain[BATCH - 1];
	for (struct ib_send_wr *wr = chain; wr <= last; wr++)
		*wr = (struct ib_send_wr){
			.next = wr < last ? wr + 1 : NULL,
			.sg_list = &source,
			.num_sge = 1,
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_SIGNALED,
		};

	ULP_TRY(t, exchange(t, link.requester, link.responder, last, 1, "post_send", "post_recv"));
	ULP_TRY(t, exchange(t, link.requester, link.responder, chain, BATCH, "post_send_batch", NULL));
	return exchange(t, shared.requester, shared.responder, last, 1, NULL, "post_srq_recv");
}

static int post_datagram(struct ulp_test *t)
{
	struct ib_qp *from, *to;
	struct ib_sge source;
	struct ib_ud_wr send;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_ud_qp(t, 0, &from));
	ULP_TRY(t, ulp_create_ud_qp(t, 0, &to));
	ULP_TRY(t, ulp_datagram_to(t, to, &send));
	source = ulp_sge(t, 0, 64);
	send.wr.sg_list = &source;
	send.wr.send_flags = IB_SEND_SIGNALED;
	return exchange(t, from, to, &send.wr, 1, "post_send_ud", NULL);
}

static void release_mr(void *mr)
{
	ib_dereg_mr(mr);
}

/* Prepares to register the first @size bytes of the case's buffer. */
int bench_alloc_region(struct ulp_test *t, struct bench_region *region, u32 size)
{
	struct ib_mr *mr = ib_alloc_mr(t->pd, IB_MR_TYPE_MEM_REG, MR_PAGES);

	ULP_TRY(t, PTR_ERR_OR_ZERO(mr));
	*region = (struct bench_region){
		.wr = { .wr.opcode = IB_WR_REG_MR, .mr = mr, .key = mr->rkey, .access = IB_ACCESS_LOCAL_WRITE },
	};
	sg_init_marker(&region->sg, 1);
	sg_dma_address(&region->sg) = t->dma;
	sg_dma_len(&region->sg) = size;
	return ulp_defer(t, release_mr, mr);
}

int bench_register(struct ib_qp *qp, struct bench_region *region)
{
	if (ib_map_mr_sg(region->wr.mr, &region->sg, 1, NULL, PAGE_SIZE) != 1)
		return -EINVAL;
	return ib_post_send(qp, &region->wr.wr, NULL);
}

static int fast_reg(struct ulp_test *t)
{
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct ib_send_wr invalidate = { .opcode = IB_WR_LOCAL_INV };
	struct bench_region region;
	struct ulp_link link;

	ULP_CHECK(t, series, "no memory");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_link(t, &link, NULL));
	ULP_TRY(t, bench_alloc_region(t, &region, MR_PAGES * PAGE_SIZE));
	invalidate.ex.invalidate_rkey = region.wr.key;

	for (int i = 0; i < BENCH_SAMPLES; i++) {
		ULP_TRY(t, bench_span(t, &series->samples[i], bench_register(link.requester, &region)));
		ULP_TRY(t, take(t, link.send_cq, 1, IB_WC_REG_MR));
		ULP_TRY(t, ib_post_send(link.requester, &invalidate, NULL));
		ULP_TRY(t, take(t, link.send_cq, 1, IB_WC_LOCAL_INV));
	}
	bench_report(t, "fast_reg", series, 1);
	return 0;
}

const struct ulp_case bench_post_cases[] = {
	ULP_CASE(post_connected),
	ULP_CASE(post_datagram),
	ULP_CASE(fast_reg),
	{}
};
