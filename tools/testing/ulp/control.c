// SPDX-License-Identifier: GPL-2.0
/* Changes to a kernel QP's state, a port or the machine. These cases run on any driver. */

#include <linux/pci.h>
#include <rdma/ib_mad.h>

#include "ulp.h"

int ulp_move(struct ib_qp *qp, enum ib_qp_state state)
{
	struct ib_qp_attr attr = { .qp_state = state };

	return ib_modify_qp(qp, &attr, IB_QP_STATE);
}

/* A reset forgets requests and completions alike, wherever the queues had got to. */
static int qp_reuse(struct ulp_test *t)
{
	struct ib_send_wr unanswered = { .opcode = IB_WR_SEND };
	struct ulp_link link;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	for (u32 round = 0; round < 4; round++) {
		ULP_TRY(t, ulp_advance(t, &link, 5 * round));
		ULP_TRY(t, ulp_produce(t, &link, 3));
		ULP_TRY(t, ib_post_send(link.requester, &unanswered, NULL));
		ULP_TRY(t, ulp_move(link.requester, IB_QPS_RESET));
		ULP_TRY(t, ulp_move(link.responder, IB_QPS_RESET));
		ULP_TRY(t, ulp_expect_empty(t, link.send_cq));
		ULP_TRY(t, ulp_expect_empty(t, link.recv_cq));
		link.consumed = link.produced;
		ULP_TRY(t, ulp_link_connect(t, &link));
	}
	return ulp_exercise(t, &link);
}

static int send_queue_drain(struct ulp_test *t)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ib_qp_init_attr init;
	struct ulp_link link;
	struct ib_wc wc;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	ULP_TRY(t, ib_modify_qp(link.requester, &attr, IB_QP_STATE | IB_QP_EN_SQD_ASYNC_NOTIFY));
	ULP_CHECK(t, ulp_await(test_bit(IB_EVENT_SQ_DRAINED, &t->events)), "no event");
	ULP_TRY(t, ib_query_qp(link.requester, &attr, IB_QP_STATE, &init));
	ULP_EXPECT(t, attr.cur_qp_state, IB_QPS_SQD);

	ULP_TRY(t, ulp_post_message(t, &link));
	msleep(100);
	ULP_TRY(t, ulp_expect_empty(t, link.recv_cq));
	ULP_TRY(t, ulp_move(link.requester, IB_QPS_RTS));
	ULP_TRY(t, ulp_expect_wc(t, link.send_cq, 0, IB_WC_SEND, &wc));
	return ulp_drain(t, &link);
}

static int port_capabilities(struct ulp_test *t)
{
	const u32 bit = IB_PORT_BOOT_MGMT_SUP;
	struct ib_port_modify set = { .set_port_cap_mask = bit };
	struct ib_port_modify clear = { .clr_port_cap_mask = bit };
	struct ib_port_attr before, during, after;

	ULP_TRY(t, ib_query_port(t->dev, ULP_PORT, &before));
	ULP_TRY(t, ib_modify_port(t->dev, ULP_PORT, 0, &set));
	ULP_TRY(t, ib_query_port(t->dev, ULP_PORT, &during));
	ULP_TRY(t, ib_modify_port(t->dev, ULP_PORT, IB_PORT_RESET_QKEY_CNTR, &clear));
	ULP_TRY(t, ib_query_port(t->dev, ULP_PORT, &after));
	ULP_EXPECT(t, during.port_cap_flags ^ before.port_cap_flags, bit);
	ULP_EXPECT(t, after.port_cap_flags, before.port_cap_flags);
	ULP_EXPECT(t, after.qkey_viol_cntr, 0);
	return 0;
}

/* Keeps virtio devices awake through a suspend, which would close the guest's line to the lab. */
static int spare_virtio(struct ulp_test *t)
{
	struct pci_dev *pdev = NULL;
	unsigned int spared = 0;

	while ((pdev = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, PCI_ANY_ID, pdev))) {
		dev_pm_syscore_device(&pdev->dev, true);
		spared++;
	}
	ULP_CHECK(t, spared, "there is no virtio device");
	return 0;
}

const struct ulp_case ulp_control_cases[] = {
	ULP_CASE(spare_virtio),
	ULP_CASE(qp_reuse),
	ULP_CASE(send_queue_drain),
	ULP_CASE(port_capabilities),
	{}
};
