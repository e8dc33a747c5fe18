// SPDX-License-Identifier: GPL-2.0
/*
 * Numbered messages over a loopback connection.
 *
 * A driver derives a receive's wr_id from its own count, so the immediate data
 * and the length, which come from the CQE, are numbered too.
 */

#include "ulp.h"

#define MAX_MESSAGE	61
#define BURST		32

static int connect_qp(struct ulp_test *t, struct ib_qp *qp, struct ib_qp *peer)
{
	struct ib_qp_attr attr = {
		.port_num = ULP_PORT,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
		.ah_attr = ulp_own_address(t),
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = IB_RNR_TIMER_000_64,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.max_rd_atomic = 1,
	};
	int to_init = IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS;
	int to_rtr = IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
	int to_rts = IB_QP_STATE | IB_QP_SQ_PSN;

	if (qp->qp_type == IB_QPT_RC) {
		attr.qp_access_flags |= IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC;
		to_rtr |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
		to_rts |= IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
	}
	attr.qp_state = IB_QPS_INIT;
	ULP_TRY(t, ib_modify_qp(qp, &attr, to_init));
	attr.qp_state = IB_QPS_RTR;
	ULP_TRY(t, ib_modify_qp(qp, &attr, to_rtr));
	attr.qp_state = IB_QPS_RTS;
	ULP_TRY(t, ib_modify_qp(qp, &attr, to_rts));
	return 0;
}

/* Connects the link's QPs, which are in the reset state. */
int ulp_link_connect(struct ulp_test *t, struct ulp_link *link)
{
	ULP_TRY(t, connect_qp(t, link->requester, link->responder));
	return connect_qp(t, link->responder, link->requester);
}

/* Connects two new QPs that are as @attr describes. */
int ulp_link_with(struct ulp_test *t, struct ulp_link *link, const struct ib_qp_init_attr *attr)
{
	struct ib_qp_init_attr requester = *attr, responder = *attr;

	*link = (struct ulp_link){ .send_cq = attr->send_cq, .recv_cq = attr->recv_cq };
	ULP_TRY(t, ulp_create_qp(t, &requester, &link->requester));
	ULP_TRY(t, ulp_create_qp(t, &responder, &link->responder));
	link->cap = requester.cap;
	return ulp_link_connect(t, link);
}

/* Connects two new RC QPs that hold at least @depth requests a queue. */
int ulp_link_on(struct ulp_test *t, struct ulp_link *link, struct ib_cq *send_cq,
		struct ib_cq *recv_cq, u32 depth)
{
	struct ib_qp_init_attr attr = {
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = {
			.max_send_wr = depth,
			.max_recv_wr = depth,
			.max_send_sge = ULP_MAX_SGE,
			.max_recv_sge = ULP_MAX_SGE,
		},
		.qp_type = IB_QPT_RC,
	};

	return ulp_link_with(t, link, &attr);
}

/* Makes a link with CQs of its own, the receive CQ of @cqe entries. */
int ulp_link_create(struct ulp_test *t, struct ulp_link *link, u32 cqe, u32 depth)
{
	struct ib_cq *send_cq, *recv_cq;

	ULP_TRY(t, ulp_create_cq(t, max(cqe, BURST), NULL, &send_cq));
	ULP_TRY(t, ulp_create_cq(t, cqe, NULL, &recv_cq));
	return ulp_link_on(t, link, send_cq, recv_cq, depth);
}

static u32 message_length(u32 number)
{
	return 1 + number % MAX_MESSAGE;
}

/* Posts the receive and the send of the next message. Any thread may call this. */
int ulp_post_message(struct ulp_test *t, struct ulp_link *link)
{
	u32 number = link->produced++;
	struct ib_sge source = ulp_sge(t, 0, message_length(number));
	struct ib_sge target = ulp_sge(t, MAX_MESSAGE, MAX_MESSAGE);
	struct ib_recv_wr receive = {
		.wr_id = ULP_RECEIVE | number,
		.sg_list = &target,
		.num_sge = 1,
	};
	struct ib_send_wr send = {
		.wr_id = number,
		.sg_list = &source,
		.num_sge = 1,
		.opcode = IB_WR_SEND_WITH_IMM,
		.ex.imm_data = cpu_to_be32(number),
	};
	struct ib_srq *srq = link->responder->srq;
	int ret = srq ? ib_post_srq_recv(srq, &receive, NULL) :
			ib_post_recv(link->responder, &receive, NULL);

	return ret ?: ib_post_send(link->requester, &send, NULL);
}

/* Tells whether a successful completion describes the arrival of message @number. */
bool ulp_is_message(const struct ib_wc *wc, u32 number)
{
	return wc->opcode == IB_WC_RECV && (wc->wc_flags & IB_WC_WITH_IMM) &&
	       be32_to_cpu(wc->ex.imm_data) == number && wc->byte_len == message_length(number);
}

/* Adds @count pending completions to the receive CQ. */
int ulp_produce(struct ulp_test *t, struct ulp_link *link, u32 count)
{
	struct ib_wc wc;

	while (count) {
		u32 first = link->produced, burst = min(count, BURST);

		for (u32 i = 0; i < burst; i++)
			ULP_TRY(t, ulp_post_message(t, link));
		for (u32 i = 0; i < burst; i++)
			ULP_TRY(t, ulp_expect_wc(t, link->send_cq, first + i, IB_WC_SEND, &wc));
		count -= burst;
	}
	return 0;
}

/* Polls the next @count completions, and checks that each is there once and in order. */
int ulp_consume(struct ulp_test *t, struct ulp_link *link, u32 count)
{
	struct ib_wc wc;

	while (count--) {
		u32 number = link->consumed++;

		ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, ULP_RECEIVE | number, IB_WC_RECV, &wc));
		ULP_CHECK(t, wc.qp == link->responder && ulp_is_message(&wc, number),
			  "completion %u has immediate %u and length %u", number,
			  be32_to_cpu(wc.ex.imm_data), wc.byte_len);
	}
	return 0;
}

int ulp_drain(struct ulp_test *t, struct ulp_link *link)
{
	ULP_TRY(t, ulp_consume(t, link, link->produced - link->consumed));
	return ulp_expect_empty(t, link->recv_cq);
}

/* Moves the consumer of an empty CQ on by @count entries. */
int ulp_advance(struct ulp_test *t, struct ulp_link *link, u32 count)
{
	while (count) {
		u32 step = min3(count, (u32)link->recv_cq->cqe, link->cap.max_recv_wr);

		ULP_TRY(t, ulp_produce(t, link, step));
		ULP_TRY(t, ulp_drain(t, link));
		count -= step;
	}
	return 0;
}

/* Fills the CQ to its reported size and drains it, then goes on for two more laps. */
int ulp_exercise(struct ulp_test *t, struct ulp_link *link)
{
	u32 cqe = link->recv_cq->cqe;

	ULP_TRY(t, ulp_produce(t, link, cqe - (link->produced - link->consumed)));
	ULP_TRY(t, ulp_drain(t, link));
	return ulp_advance(t, link, 2 * (cqe + 1));
}
