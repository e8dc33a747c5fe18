// SPDX-License-Identifier: GPL-2.0
/* The kernel's posting and polling paths. These cases run on any driver. */

#include <linux/slab.h>

#include "ulp.h"

/* Unaligned pieces that cross pages and packets, out of address order. */
static const struct {
	u32 offset, length;
} pieces[] = { { 9001, 3000 }, { 3, 1 }, { 4090, 2500 } };

#define TOTAL	(3000 + 1 + 2500)
/* Where the same bytes lie in one piece. */
#define WHOLE	(SZ_16K + 77)

static void describe_pieces(struct ulp_test *t, struct ib_sge *sges, u32 base)
{
	for (int i = 0; i < ARRAY_SIZE(pieces); i++)
		sges[i] = ulp_sge(t, base + pieces[i].offset, pieces[i].length);
}

static void fill_pieces(struct ulp_test *t)
{
	for (u32 i = 0, first = 0; i < ARRAY_SIZE(pieces); first += pieces[i++].length)
		ulp_fill(t, pieces[i].offset, pieces[i].length, first);
}

static int expect_pieces(struct ulp_test *t, u32 base)
{
	for (u32 i = 0, first = 0; i < ARRAY_SIZE(pieces); first += pieces[i++].length)
		ULP_CHECK(t, ulp_holds(t, base + pieces[i].offset, pieces[i].length, first),
			  "piece %u is wrong", i);
	return 0;
}

static int send_scatter_gather(struct ulp_test *t)
{
	struct ib_sge gather[ARRAY_SIZE(pieces)], scatter[ARRAY_SIZE(pieces)];
	struct ib_recv_wr receive = {
		.wr_id = 1,
		.sg_list = scatter,
		.num_sge = ARRAY_SIZE(scatter),
	};
	struct ib_send_wr send = {
		.wr_id = 2,
		.sg_list = gather,
		.num_sge = ARRAY_SIZE(gather),
		.opcode = IB_WR_SEND,
	};
	struct ulp_link link;
	struct ib_wc wc;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	fill_pieces(t);
	describe_pieces(t, gather, 0);
	describe_pieces(t, scatter, SZ_16K);

	ULP_TRY(t, ib_post_recv(link.responder, &receive, NULL));
	ULP_TRY(t, ib_post_send(link.requester, &send, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 2, IB_WC_SEND, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link.recv_cq, 1, IB_WC_RECV, &wc));
	ULP_EXPECT(t, wc.byte_len, TOTAL);
	return expect_pieces(t, SZ_16K);
}

/* Moves data between the pieces, as local memory, and WHOLE, as remote memory. */
static int transfer(struct ulp_test *t, enum ib_wr_opcode opcode, enum ib_wc_opcode completion)
{
	struct ib_sge sges[ARRAY_SIZE(pieces)];
	struct ib_rdma_wr rdma = {
		.wr = { .wr_id = 1, .sg_list = sges, .num_sge = ARRAY_SIZE(sges), .opcode = opcode },
		.remote_addr = t->dma + WHOLE,
		.rkey = t->pd->unsafe_global_rkey,
	};
	struct ulp_link link;
	struct ib_wc wc;

	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	describe_pieces(t, sges, 0);
	ULP_TRY(t, ib_post_send(link.requester, &rdma.wr, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 1, completion, &wc));
	return ulp_expect_empty(t, link.recv_cq);
}

static int rdma_write(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	fill_pieces(t);
	ULP_TRY(t, transfer(t, IB_WR_RDMA_WRITE, IB_WC_RDMA_WRITE));
	ULP_CHECK(t, ulp_holds(t, WHOLE, TOTAL, 0), "the target is wrong");
	return 0;
}

static int rdma_read(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	ulp_fill(t, WHOLE, TOTAL, 0);
	ULP_TRY(t, transfer(t, IB_WR_RDMA_READ, IB_WC_RDMA_READ));
	return expect_pieces(t, 0);
}

/* The PD must have a global R_Key. */
int ulp_write_with_immediate(struct ulp_test *t, struct ulp_link *link)
{
	struct ib_sge sge = ulp_sge(t, 0, TOTAL);
	struct ib_recv_wr receive = { .wr_id = 1 };
	struct ib_rdma_wr rdma = {
		.wr = {
			.wr_id = 2,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IB_WR_RDMA_WRITE_WITH_IMM,
			.ex.imm_data = cpu_to_be32(0x01020304),
		},
		.remote_addr = t->dma + WHOLE,
		.rkey = t->pd->unsafe_global_rkey,
	};
	struct ib_wc wc;

	ulp_fill(t, 0, TOTAL, 0);
	ULP_TRY(t, ib_post_recv(link->responder, &receive, NULL));
	ULP_TRY(t, ib_post_send(link->requester, &rdma.wr, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link->send_cq, 2, IB_WC_RDMA_WRITE, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, 1, IB_WC_RECV_RDMA_WITH_IMM, &wc));
	ULP_CHECK(t, wc.wc_flags & IB_WC_WITH_IMM, "no immediate data reported");
	ULP_EXPECT(t, be32_to_cpu(wc.ex.imm_data), 0x01020304);
	ULP_EXPECT(t, wc.byte_len, TOTAL);
	ULP_CHECK(t, ulp_holds(t, WHOLE, TOTAL, 0), "the target is wrong");
	return 0;
}

static int write_with_immediate(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	return ulp_write_with_immediate(t, &link);
}

/* A fenced send of what the read before it fetches, in one chain. */
static int fence(struct ulp_test *t)
{
	struct ib_sge relay, target;
	struct ib_recv_wr receive = { .wr_id = 1, .sg_list = &target, .num_sge = 1 };
	struct ib_send_wr send = {
		.wr_id = 3,
		.sg_list = &relay,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_FENCE,
	};
	struct ib_rdma_wr read = {
		.wr = {
			.next = &send,
			.wr_id = 2,
			.sg_list = &relay,
			.num_sge = 1,
			.opcode = IB_WR_RDMA_READ,
		},
	};
	struct ulp_link link;
	struct ib_wc wc;

	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	ulp_fill(t, 0, TOTAL, 0);
	read.remote_addr = t->dma;
	read.rkey = t->pd->unsafe_global_rkey;
	relay = ulp_sge(t, SZ_8K, TOTAL);
	target = ulp_sge(t, WHOLE, TOTAL);

	ULP_TRY(t, ib_post_recv(link.responder, &receive, NULL));
	ULP_TRY(t, ib_post_send(link.requester, &read.wr, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 2, IB_WC_RDMA_READ, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 3, IB_WC_SEND, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link.recv_cq, 1, IB_WC_RECV, &wc));
	ULP_CHECK(t, ulp_holds(t, WHOLE, TOTAL, 0), "the send passed the read");
	return 0;
}

/* InfiniHost's doorbells count to 255 or 256, so this takes three of them. */
#define MAX_CHAIN 600

/* Empty requests, numbered and linked. */
struct chains {
	struct ib_send_wr sends[MAX_CHAIN];
	struct ib_recv_wr receives[MAX_CHAIN];
};

static struct chains *create_chains(void)
{
	struct chains *chains = kvzalloc_obj(*chains);

	for (u32 i = 0; chains && i < MAX_CHAIN; i++) {
		bool last = i == MAX_CHAIN - 1;

		chains->sends[i].wr_id = i;
		chains->sends[i].opcode = IB_WR_SEND;
		chains->sends[i].next = last ? NULL : &chains->sends[i + 1];
		chains->receives[i].wr_id = i;
		chains->receives[i].next = last ? NULL : &chains->receives[i + 1];
	}
	return chains;
}

static int long_chain(struct ulp_test *t)
{
	struct chains *chains __free(kvfree) = create_chains();
	struct ulp_link link;
	struct ib_wc wc;

	ULP_CHECK(t, chains, "no memory for the requests");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, MAX_CHAIN, MAX_CHAIN));
	/* The second time, the chains wrap around their queues. */
	for (int round = 0; round < 2; round++) {
		ULP_TRY(t, ib_post_recv(link.responder, chains->receives, NULL));
		ULP_TRY(t, ib_post_send(link.requester, chains->sends, NULL));
		for (u32 i = 0; i < MAX_CHAIN; i++) {
			ULP_TRY(t, ulp_expect_wc(t, link.recv_cq, i, IB_WC_RECV, &wc));
			ULP_TRY(t, ulp_expect_wc(t, link.send_cq, i, IB_WC_SEND, &wc));
		}
	}
	return ulp_expect_empty(t, link.send_cq);
}

static int overfill(struct ulp_test *t, struct ulp_link *link, struct chains *chains)
{
	u32 sends = link->cap.max_send_wr, receives = link->cap.max_recv_wr;
	const struct ib_send_wr *bad_send = NULL;
	const struct ib_recv_wr *bad_receive = NULL;
	struct ib_wc wc;

	ULP_CHECK(t, max(sends, receives) + 1 < MAX_CHAIN, "the queues are too deep to fill");
	ULP_EXPECT(t, ib_post_recv(link->responder, chains->receives, &bad_receive), -ENOMEM);
	ULP_EXPECT(t, bad_receive - chains->receives, receives);
	ULP_EXPECT(t, ib_post_send(link->requester, chains->sends, &bad_send), -ENOMEM);
	ULP_EXPECT(t, bad_send - chains->sends, sends);

	/* All that came before the refused request was posted, and polling makes room. */
	for (u32 i = 0; i < sends; i++) {
		struct ib_recv_wr receive = { .wr_id = receives + i };

		ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, i, IB_WC_RECV, &wc));
		ULP_TRY(t, ulp_expect_wc(t, link->send_cq, i, IB_WC_SEND, &wc));
		ULP_TRY(t, ib_post_recv(link->responder, &receive, NULL));
	}
	ULP_TRY(t, ib_post_send(link->requester, &chains->sends[MAX_CHAIN - 1], NULL));
	ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, sends, IB_WC_RECV, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link->send_cq, MAX_CHAIN - 1, IB_WC_SEND, &wc));
	return ulp_expect_empty(t, link->send_cq);
}

static int queue_full(struct ulp_test *t)
{
	struct chains *chains __free(kvfree) = create_chains();
	struct ulp_link link;

	ULP_CHECK(t, chains, "no memory for the requests");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, MAX_CHAIN, 8));
	return overfill(t, &link, chains);
}

#define STUCK_REQUESTS 5

struct flush_counter {
	struct ib_cqe cqe;
	atomic_t flushed;
};

static void count_flush(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		atomic_inc(&container_of(wc->wr_cqe, struct flush_counter, cqe)->flushed);
}

static void release_polled_cq(void *cq)
{
	ib_free_cq(cq);
}

static int drain_stuck_qp(struct ulp_test *t, enum ib_poll_context context,
			  struct flush_counter *counter)
{
	struct ib_send_wr send = { .wr_cqe = &counter->cqe, .opcode = IB_WR_SEND };
	struct ib_recv_wr receive = { .wr_cqe = &counter->cqe };
	struct ib_cq *cq = ib_alloc_cq(t->dev, NULL, 31, 0, context);
	struct ulp_link link;

	ULP_TRY(t, PTR_ERR_OR_ZERO(cq));
	ULP_TRY(t, ulp_defer(t, release_polled_cq, cq));
	ULP_TRY(t, ulp_link_on(t, &link, cq, cq, STUCK_REQUESTS + 1));
	/* The responder has no receives and sends nothing, so none of these completes. */
	for (int i = 0; i < STUCK_REQUESTS; i++) {
		ULP_TRY(t, ib_post_recv(link.requester, &receive, NULL));
		ULP_TRY(t, ib_post_send(link.requester, &send, NULL));
	}
	ib_drain_qp(link.requester);
	ULP_EXPECT(t, atomic_read(&counter->flushed), 2 * STUCK_REQUESTS);
	return 0;
}

static int drain_qp(struct ulp_test *t)
{
	static const enum ib_poll_context contexts[] = {
		IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE, IB_POLL_DIRECT,
	};

	ULP_TRY(t, ulp_open(t, 0));
	for (int i = 0; i < ARRAY_SIZE(contexts); i++) {
		struct flush_counter counter = { .cqe.done = count_flush };
		void *mark = ulp_mark(t);
		int ret = drain_stuck_qp(t, contexts[i], &counter);

		ulp_release_to(t, mark);
		ULP_CHECK(t, !ret, "in poll context %d", contexts[i]);
	}
	return 0;
}

const struct ulp_case ulp_datapath_cases[] = {
	ULP_CASE(send_scatter_gather),
	ULP_CASE(rdma_write),
	ULP_CASE(rdma_read),
	ULP_CASE(write_with_immediate),
	ULP_CASE(fence),
	ULP_CASE(long_chain),
	ULP_CASE(queue_full),
	ULP_CASE(drain_qp),
	{}
};
