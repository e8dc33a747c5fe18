// SPDX-License-Identifier: GPL-2.0
/* Requests that few consumers make. */

#include "ulp.h"

/* To the adapters, an entry with a length of zero is one of 2 GiB. */
static int empty_entries(struct ulp_test *t)
{
	struct ib_sge gather[3], scatter[3];
	struct ib_recv_wr receive = { .wr_id = 1, .sg_list = scatter, .num_sge = 3 };
	struct ib_send_wr send = { .wr_id = 2, .sg_list = gather, .opcode = IB_WR_SEND };
	struct ulp_link link;
	struct ib_wc wc;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	ulp_fill(t, 1, 100, 0);
	for (int i = 0; i < 3; i++) {
		gather[i] = ulp_sge(t, 1, i == 1 ? 100 : 0);
		scatter[i] = ulp_sge(t, 1000 * (i + 1), i == 1 ? 100 : 0);
	}
	for (send.num_sge = 1; send.num_sge <= 3; send.num_sge++) {
		ULP_TRY(t, ib_post_recv(link.responder, &receive, NULL));
		ULP_TRY(t, ib_post_send(link.requester, &send, NULL));
		ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 2, IB_WC_SEND, &wc));
		ULP_TRY(t, ulp_expect_wc(t, link.recv_cq, 1, IB_WC_RECV, &wc));
		ULP_EXPECT(t, wc.byte_len, send.num_sge == 1 ? 0 : 100);
	}
	ULP_CHECK(t, ulp_holds(t, 2000, 100, 0), "the data is not in the entry that has room");
	return 0;
}

/* A kernel QP has no room for inline data, whose address is not one that the adapter could use. */
static int inline_refused(struct ulp_test *t)
{
	struct ib_sge sge = { .addr = (uintptr_t)t, .length = 8 };
	struct ib_send_wr send = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_INLINE,
	};
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	ULP_EXPECT(t, link.cap.max_inline_data, 0);
	ULP_EXPECT(t, ib_post_send(link.requester, &send, NULL), -EINVAL);
	return ulp_exercise(t, &link);
}

/* Some consumers pass the number of a CPU. */
static int any_vector(struct ulp_test *t)
{
	struct ib_cq_init_attr attr = { .cqe = 7, .comp_vector = t->dev->num_comp_vectors + 1 };
	struct ib_cq *cq = ib_create_cq(t->dev, NULL, NULL, NULL, &attr);

	ULP_TRY(t, PTR_ERR_OR_ZERO(cq));
	ib_destroy_cq(cq);
	return 0;
}

const struct ulp_case ulp_unusual_cases[] = {
	ULP_CASE(empty_entries),
	ULP_CASE(inline_refused),
	ULP_CASE(any_vector),
	{}
};
