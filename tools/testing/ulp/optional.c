// SPDX-License-Identifier: GPL-2.0
/*
 * Kernel verbs that a device need not have. These cases run on any driver, and
 * fail on a device that lacks the feature.
 */

#include <linux/scatterlist.h>

#include "ulp.h"

#define SRQ_DEPTH 7
#define SRQ_LIMIT 3

static int post_empty_send(struct ulp_test *t, struct ulp_link *link, u64 wr_id)
{
	struct ib_send_wr send = { .wr_id = wr_id, .opcode = IB_WR_SEND };
	struct ib_wc wc;

	ULP_TRY(t, ib_post_send(link->requester, &send, NULL));
	return ulp_expect_wc(t, link->send_cq, wr_id, IB_WC_SEND, &wc);
}

static int create_srq_link(struct ulp_test *t, struct ulp_link *link)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = SRQ_DEPTH, .max_send_sge = 1 },
		.qp_type = IB_QPT_RC,
	};

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &attr.recv_cq));
	ULP_TRY(t, ulp_create_srq(t, SRQ_DEPTH, &attr.srq));
	return ulp_link_with(t, link, &attr);
}

static int srq_wraps(struct ulp_test *t)
{
	struct ulp_link link;

	ULP_TRY(t, create_srq_link(t, &link));
	/* Bursts of every size, so that entries are freed and linked in again everywhere. */
	for (u32 round = 0; round < 3 * SRQ_DEPTH; round++) {
		ULP_TRY(t, ulp_produce(t, &link, 1 + round % SRQ_DEPTH));
		ULP_TRY(t, ulp_drain(t, &link));
	}
	return 0;
}

static int srq_events(struct ulp_test *t)
{
	struct ib_srq_attr attr = { .srq_limit = SRQ_LIMIT };
	struct ib_qp_attr error = { .qp_state = IB_QPS_ERR };
	struct ulp_link link;
	u32 left;

	ULP_TRY(t, create_srq_link(t, &link));
	for (left = 0; left < SRQ_DEPTH; left++) {
		struct ib_recv_wr receive = { .wr_id = left };

		ULP_TRY(t, ib_post_srq_recv(link.responder->srq, &receive, NULL));
	}
	ULP_TRY(t, ib_modify_srq(link.responder->srq, &attr, IB_SRQ_LIMIT));
	for (; left > SRQ_LIMIT; left--)
		ULP_TRY(t, post_empty_send(t, &link, left));
	msleep(100);
	ULP_EXPECT(t, READ_ONCE(t->events), 0);
	ULP_TRY(t, post_empty_send(t, &link, left));
	ULP_CHECK(t, ulp_await(test_bit(IB_EVENT_SRQ_LIMIT_REACHED, &t->events)),
		  "no limit event");

	ULP_TRY(t, ib_modify_qp(link.responder, &error, IB_QP_STATE));
	ULP_CHECK(t, ulp_await(test_bit(IB_EVENT_QP_LAST_WQE_REACHED, &t->events)),
		  "no last-WQE event");
	return 0;
}

static int unreliable_connection(struct ulp_test *t)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IB_QPT_UC,
	};
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	ULP_TRY(t, ulp_create_cq(t, 15, NULL, &attr.send_cq));
	ULP_TRY(t, ulp_create_cq(t, 7, NULL, &attr.recv_cq));
	ULP_TRY(t, ulp_link_with(t, &link, &attr));
	ULP_TRY(t, ulp_exercise(t, &link));
	return ulp_write_with_immediate(t, &link);
}

#define ATOMIC_TARGET	0
#define ATOMIC_RESULT	8

static void release_dma_mr(void *object)
{
	struct ib_mr *mr = object;

	WARN_ON(mr->device->ops.dereg_mr(mr, NULL));
}

/* ib_core has no verb for a kernel region with atomic access, so ask the driver for one. */
static int create_atomic_link(struct ulp_test *t, struct ulp_link *link, u32 *rkey)
{
	struct ib_mr *mr;

	ULP_TRY(t, ulp_open(t, 0));
	mr = t->dev->ops.get_dma_mr(t->pd, IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_ATOMIC);
	ULP_TRY(t, PTR_ERR_OR_ZERO(mr));
	mr->device = t->dev;
	mr->pd = t->pd;
	mr->type = IB_MR_TYPE_DMA;
	*rkey = mr->rkey;
	ULP_TRY(t, ulp_defer(t, release_dma_mr, mr));
	return ulp_link_create(t, link, 7, 4);
}

struct atomic_step {
	enum ib_wr_opcode opcode;
	enum ib_wc_opcode completion;
	u64 compare_add, compare_add_mask, swap, swap_mask;
	/* The target afterwards. It starts at 0. */
	u64 result;
};

static int run_atomics(struct ulp_test *t, const struct atomic_step *steps, int count)
{
	struct ulp_link link;
	u64 before = 0;
	u32 rkey;

	ULP_TRY(t, create_atomic_link(t, &link, &rkey));
	for (const struct atomic_step *step = steps; step < steps + count; step++) {
		struct ib_sge sge = ulp_sge(t, ATOMIC_RESULT, sizeof(u64));
		struct ib_atomic_wr atomic = {
			.wr = { .sg_list = &sge, .num_sge = 1, .opcode = step->opcode },
			.remote_addr = t->dma + ATOMIC_TARGET,
			.rkey = rkey,
			.compare_add = step->compare_add,
			.compare_add_mask = step->compare_add_mask,
			.swap = step->swap,
			.swap_mask = step->swap_mask,
		};
		u64 target, fetched;
		struct ib_wc wc;

		ULP_TRY(t, ib_post_send(link.requester, &atomic.wr, NULL));
		ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 0, step->completion, &wc));
		ULP_EXPECT(t, wc.byte_len, sizeof(u64));
		ib_dma_sync_single_for_cpu(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
		target = *(u64 *)(t->buf + ATOMIC_TARGET);
		fetched = *(u64 *)(t->buf + ATOMIC_RESULT);
		ib_dma_sync_single_for_device(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
		ULP_CHECK(t, fetched == before && target == step->result,
			  "step %td fetched %#llx and left %#llx", step - steps, fetched, target);
		before = target;
	}
	return 0;
}

static int atomics(struct ulp_test *t)
{
	static const struct atomic_step steps[] = {
		{ IB_WR_ATOMIC_FETCH_AND_ADD, IB_WC_FETCH_ADD, 0x01020304ffffffff,
		  .result = 0x01020304ffffffff },
		{ IB_WR_ATOMIC_FETCH_AND_ADD, IB_WC_FETCH_ADD, 2, .result = 0x0102030500000001 },
		{ IB_WR_ATOMIC_CMP_AND_SWP, IB_WC_COMP_SWAP, 1, .swap = 7,
		  .result = 0x0102030500000001 },
		{ IB_WR_ATOMIC_CMP_AND_SWP, IB_WC_COMP_SWAP, 0x0102030500000001, .swap = 7,
		  .result = 7 },
	};

	ULP_CHECK(t, t->dev->attrs.atomic_cap != IB_ATOMIC_NONE, "not advertised");
	return run_atomics(t, steps, ARRAY_SIZE(steps));
}

static int masked_atomics(struct ulp_test *t)
{
	static const struct atomic_step steps[] = {
		{ IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, IB_WC_MASKED_FETCH_ADD, 0x11ff,
		  .result = 0x11ff },
		/* The mask marks the top bit of a field, whose carry is dropped. */
		{ IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, IB_WC_MASKED_FETCH_ADD, 0x0103, 0x80,
		  .result = 0x1202 },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, IB_WC_MASKED_COMP_SWAP, 0x9902, 0xff00,
		  0xabcdef, 0xff00ff, .result = 0x1202 },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, IB_WC_MASKED_COMP_SWAP, 0x1299, 0xff00,
		  0xabcdef, 0xff00ff, .result = 0xab12ef },
	};

	ULP_CHECK(t, t->dev->attrs.masked_atomic_cap != IB_ATOMIC_NONE, "not advertised");
	return run_atomics(t, steps, ARRAY_SIZE(steps));
}

/* The region: the tail of one page, then the head of an earlier one. */
#define TAIL_OFFSET	(6 * SZ_4K - TAIL_LENGTH)
#define TAIL_LENGTH	3000
#define HEAD_OFFSET	(3 * SZ_4K)
#define HEAD_LENGTH	1000

static void release_mr(void *mr)
{
	WARN_ON(ib_dereg_mr(mr));
}

static int register_region(struct ulp_test *t, struct ulp_link *link, struct ib_mr *mr)
{
	struct ib_reg_wr reg = {
		.wr = { .wr_id = 1, .opcode = IB_WR_REG_MR },
		.mr = mr,
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};
	struct scatterlist sg[2];
	struct ib_wc wc;

	sg_init_table(sg, ARRAY_SIZE(sg));
	sg_dma_address(&sg[0]) = t->dma + TAIL_OFFSET;
	sg_dma_len(&sg[0]) = TAIL_LENGTH;
	sg_dma_address(&sg[1]) = t->dma + HEAD_OFFSET;
	sg_dma_len(&sg[1]) = HEAD_LENGTH;
	ULP_EXPECT(t, ib_map_mr_sg(mr, sg, ARRAY_SIZE(sg), NULL, SZ_4K), ARRAY_SIZE(sg));
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	reg.key = mr->rkey;
	ULP_TRY(t, ib_post_send(link->responder, &reg.wr, NULL));
	return ulp_expect_wc(t, link->send_cq, 1, IB_WC_REG_MR, &wc);
}

/* Writes the pattern from byte @first on over the whole region, and expects @status. */
static int write_region(struct ulp_test *t, struct ulp_link *link, struct ib_mr *mr, u32 first,
			enum ib_wc_status status)
{
	struct ib_sge sge = ulp_sge(t, 0, TAIL_LENGTH + HEAD_LENGTH);
	struct ib_rdma_wr write = {
		.wr = { .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_RDMA_WRITE },
		.remote_addr = mr->iova,
		.rkey = mr->rkey,
	};
	struct ib_wc wc;
	bool written;

	ulp_fill(t, 0, sge.length, first);
	ULP_TRY(t, ib_post_send(link->requester, &write.wr, NULL));
	ULP_CHECK(t, ulp_await(ib_poll_cq(link->send_cq, 1, &wc) == 1), "no completion");
	ULP_EXPECT(t, wc.status, status);
	written = ulp_holds(t, TAIL_OFFSET, TAIL_LENGTH, first) &&
		  ulp_holds(t, HEAD_OFFSET, HEAD_LENGTH, first + TAIL_LENGTH);
	ULP_EXPECT(t, written, status == IB_WC_SUCCESS);
	return 0;
}

static int invalidate_locally(struct ulp_test *t, struct ulp_link *link, u32 rkey)
{
	struct ib_send_wr wr = { .wr_id = 2, .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = rkey };
	struct ib_wc wc;

	ULP_TRY(t, ib_post_send(link->responder, &wr, NULL));
	return ulp_expect_wc(t, link->send_cq, 2, IB_WC_LOCAL_INV, &wc);
}

static int invalidate_remotely(struct ulp_test *t, struct ulp_link *link, u32 rkey)
{
	struct ib_send_wr send = { .opcode = IB_WR_SEND_WITH_INV, .ex.invalidate_rkey = rkey };
	struct ib_recv_wr receive = { .wr_id = 3 };
	struct ib_wc wc;

	ULP_TRY(t, ib_post_recv(link->responder, &receive, NULL));
	ULP_TRY(t, ib_post_send(link->requester, &send, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link->send_cq, 0, IB_WC_SEND, &wc));
	ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, 3, IB_WC_RECV, &wc));
	ULP_CHECK(t, wc.wc_flags & IB_WC_WITH_INVALIDATE, "no invalidation reported");
	ULP_EXPECT(t, wc.ex.invalidate_rkey, rkey);
	return 0;
}

static int fast_register(struct ulp_test *t,
			 int (*invalidate)(struct ulp_test *t, struct ulp_link *link, u32 rkey))
{
	struct ulp_link link;
	struct ib_mr *mr;
	u32 round;

	ULP_CHECK(t, t->dev->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS,
		  "not advertised");
	ULP_TRY(t, ulp_open(t, 0));
	mr = ib_alloc_mr(t->pd, IB_MR_TYPE_MEM_REG, 2);
	ULP_TRY(t, PTR_ERR_OR_ZERO(mr));
	ULP_TRY(t, ulp_defer(t, release_mr, mr));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	for (round = 0; round < 3; round++) {
		ULP_TRY(t, register_region(t, &link, mr));
		ULP_TRY(t, write_region(t, &link, mr, round, IB_WC_SUCCESS));
		ULP_TRY(t, invalidate(t, &link, mr->rkey));
	}
	return write_region(t, &link, mr, round, IB_WC_REM_ACCESS_ERR);
}

static int local_invalidation(struct ulp_test *t)
{
	return fast_register(t, invalidate_locally);
}

static int remote_invalidation(struct ulp_test *t)
{
	return fast_register(t, invalidate_remotely);
}

/* The longest list of pages, of which all but the last are the same one. */
static int longest_registration(struct ulp_test *t)
{
	u32 pages = t->dev->attrs.max_fast_reg_page_list_len;
	struct scatterlist *sg __free(kfree) = kcalloc(pages, sizeof(*sg), GFP_KERNEL);
	struct ib_reg_wr reg = {
		.wr = { .wr_id = 1, .opcode = IB_WR_REG_MR },
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};
	struct ib_sge sge;
	struct ib_rdma_wr write = {
		.wr = { .wr_id = 2, .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_RDMA_WRITE },
	};
	struct ulp_link link;
	struct ib_wc wc;

	ULP_CHECK(t, pages && sg, "no list of %u pages", pages);
	ULP_TRY(t, ulp_open(t, 0));
	ULP_EXPECT(t, PTR_ERR_OR_ZERO(ib_alloc_mr(t->pd, IB_MR_TYPE_MEM_REG, pages + 1)), -EINVAL);
	reg.mr = ib_alloc_mr(t->pd, IB_MR_TYPE_MEM_REG, pages);
	ULP_TRY(t, PTR_ERR_OR_ZERO(reg.mr));
	ULP_TRY(t, ulp_defer(t, release_mr, reg.mr));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));

	sg_init_table(sg, pages);
	for (u32 i = 0; i < pages; i++) {
		sg_dma_address(&sg[i]) = t->dma + (i == pages - 1 ? HEAD_OFFSET : SZ_4K);
		sg_dma_len(&sg[i]) = SZ_4K;
	}
	ULP_EXPECT(t, ib_map_mr_sg(reg.mr, sg, pages, NULL, SZ_4K), pages);
	reg.key = reg.mr->rkey;
	ULP_TRY(t, ib_post_send(link.responder, &reg.wr, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 1, IB_WC_REG_MR, &wc));

	ulp_fill(t, 0, SZ_4K, 0);
	sge = ulp_sge(t, 0, SZ_4K);
	write.remote_addr = reg.mr->iova + reg.mr->length - SZ_4K;
	write.rkey = reg.key;
	ULP_TRY(t, ib_post_send(link.requester, &write.wr, NULL));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 2, IB_WC_RDMA_WRITE, &wc));
	ULP_CHECK(t, ulp_holds(t, HEAD_OFFSET, SZ_4K, 0), "the last page is wrong");
	return 0;
}

#define MODERATION_US 65000

/* Tells whether the event of @burst completions came well before the period had passed. */
static int event_is_early(struct ulp_test *t, struct ulp_link *link, u32 burst, bool *early)
{
	ktime_t start = ktime_get();

	ULP_TRY(t, ib_req_notify_cq(link->recv_cq, IB_CQ_NEXT_COMP));
	ULP_TRY(t, ulp_produce(t, link, burst));
	ULP_CHECK(t, wait_for_completion_timeout(&t->completed, ULP_PATIENCE),
		  "no event after %u completions", burst);
	*early = ktime_us_delta(ktime_get(), start) < MODERATION_US * 9 / 10;
	return ulp_drain(t, link);
}

/* A busy host can delay an event but not hasten it, so the count need only win at times. */
static int moderation(struct ulp_test *t)
{
	unsigned long deadline = jiffies + ULP_PATIENCE;
	struct ib_cq *send_cq, *recv_cq;
	struct ulp_link link;
	bool early;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, 7, NULL, &send_cq));
	ULP_TRY(t, ulp_create_cq(t, 7, &t->completed, &recv_cq));
	ULP_TRY(t, ulp_link_on(t, &link, send_cq, recv_cq, 8));
	ULP_TRY(t, rdma_set_cq_moderation(recv_cq, 2, MODERATION_US));
	for (int by_count = 0; by_count < 5; by_count += early) {
		ULP_CHECK(t, time_before(jiffies, deadline), "the count never ends the period");
		ULP_TRY(t, event_is_early(t, &link, 1, &early));
		ULP_CHECK(t, !early, "an event came before the count or the period");
		ULP_TRY(t, event_is_early(t, &link, 2, &early));
	}
	return ulp_exercise(t, &link);
}

const struct ulp_case ulp_optional_cases[] = {
	ULP_CASE(srq_wraps),
	ULP_CASE(srq_events),
	ULP_CASE(unreliable_connection),
	ULP_CASE(atomics),
	ULP_CASE(masked_atomics),
	ULP_CASE(local_invalidation),
	ULP_CASE(remote_invalidation),
	ULP_CASE(longest_registration),
	ULP_CASE(moderation),
	{}
};
