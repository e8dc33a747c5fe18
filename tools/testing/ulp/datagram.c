// SPDX-License-Identifier: GPL-2.0
/* Kernel UD QPs, and what a device can do for IPoIB on them. These cases run on any driver. */

#include <linux/ip.h>
#include <linux/tcp.h>
#include <net/checksum.h>

#include "ulp.h"

#define QKEY		0x11223344
#define DEPTH		4
/* Datagram n arrives in a slot of its own, after the room for a GRH. */
#define SLOT_SIZE	SZ_2K
#define SLOT(n)		(SZ_16K + (n) * SLOT_SIZE)

/* Two UD QPs on one port. The receiver has filled its queue. */
struct pair {
	struct ib_qp *sender, *receiver;
	struct ib_ud_wr send;
};

int ulp_create_ud_qp(struct ulp_test *t, u32 flags, struct ib_qp **qp)
{
	struct ib_qp_init_attr init = {
		.cap = {
			.max_send_wr = DEPTH,
			.max_recv_wr = DEPTH,
			.max_send_sge = 1,
			.max_recv_sge = 1,
		},
		.qp_type = IB_QPT_UD,
		.create_flags = flags,
	};
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = ULP_PORT, .qkey = QKEY };

	ULP_TRY(t, ulp_create_cq(t, 7, NULL, &init.send_cq));
	init.recv_cq = init.send_cq;
	ULP_TRY(t, ulp_create_qp(t, &init, qp));
	ULP_TRY(t, ib_modify_qp(*qp, &attr,
				IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY));
	attr.qp_state = IB_QPS_RTR;
	ULP_TRY(t, ib_modify_qp(*qp, &attr, IB_QP_STATE));
	attr.qp_state = IB_QPS_RTS;
	ULP_TRY(t, ib_modify_qp(*qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN));
	return 0;
}

static void release_ah(void *ah)
{
	rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
}

/* Addresses @send, a request with one entry, to @qp. */
int ulp_datagram_to(struct ulp_test *t, struct ib_qp *qp, struct ib_ud_wr *send)
{
	struct rdma_ah_attr address = ulp_own_address(t);

	*send = (struct ib_ud_wr){
		.wr = { .num_sge = 1, .opcode = IB_WR_SEND },
		.ah = rdma_create_ah(t->pd, &address, RDMA_CREATE_AH_SLEEPABLE),
		.remote_qpn = qp->qp_num,
		.remote_qkey = QKEY,
	};
	ULP_TRY(t, PTR_ERR_OR_ZERO(send->ah));
	return ulp_defer(t, release_ah, send->ah);
}

static int create_pair(struct ulp_test *t, u32 sender_flags, struct pair *pair)
{
	ULP_TRY(t, ulp_create_ud_qp(t, sender_flags, &pair->sender));
	ULP_TRY(t, ulp_create_ud_qp(t, 0, &pair->receiver));
	ULP_TRY(t, ulp_datagram_to(t, pair->receiver, &pair->send));
	for (u32 n = 0; n < DEPTH; n++) {
		struct ib_sge target = ulp_sge(t, SLOT(n), SLOT_SIZE);
		struct ib_recv_wr receive = { .wr_id = n, .sg_list = &target, .num_sge = 1 };

		ULP_TRY(t, ib_post_recv(pair->receiver, &receive, NULL));
	}
	return 0;
}

/* Sends part of the buffer as @pair->send says, and waits for that to complete as @opcode. */
static int transmit(struct ulp_test *t, struct pair *pair, u32 offset, u32 length,
		    enum ib_wc_opcode opcode)
{
	struct ib_sge source = ulp_sge(t, offset, length);
	struct ib_ud_wr send = pair->send;
	struct ib_wc wc;

	send.wr.sg_list = &source;
	ib_dma_sync_single_for_device(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	ULP_TRY(t, ib_post_send(pair->sender, &send.wr, NULL));
	return ulp_expect_wc(t, pair->sender->send_cq, 0, opcode, &wc);
}

/* Waits for datagram @n, which must have @length bytes. The CPU may then use the buffer. */
static int arrive(struct ulp_test *t, struct pair *pair, u32 n, u32 length, struct ib_wc *wc)
{
	ULP_TRY(t, ulp_expect_wc(t, pair->receiver->recv_cq, n, IB_WC_RECV, wc));
	ULP_EXPECT(t, wc->byte_len, sizeof(struct ib_grh) + length);
	ib_dma_sync_single_for_cpu(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	return 0;
}

static void *arrived(struct ulp_test *t, u32 n)
{
	return t->buf + SLOT(n) + sizeof(struct ib_grh);
}

static int datagram(struct ulp_test *t)
{
	const u32 length = 777;
	struct pair pair;
	struct ib_wc wc;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_pair(t, 0, &pair));
	ulp_fill(t, 0, length, 0);
	pair.send.wr.opcode = IB_WR_SEND_WITH_IMM;
	pair.send.wr.ex.imm_data = cpu_to_be32(0x01020304);
	ULP_TRY(t, transmit(t, &pair, 0, length, IB_WC_SEND));
	ULP_TRY(t, arrive(t, &pair, 0, length, &wc));
	ULP_EXPECT(t, wc.src_qp, pair.sender->qp_num);
	ULP_EXPECT(t, wc.slid, t->lid);
	ULP_EXPECT(t, be32_to_cpu(wc.ex.imm_data), 0x01020304);
	ULP_CHECK(t, !memcmp(arrived(t, 0), t->buf, length), "the payload is wrong");
	return 0;
}

/* IPoIB's own header, and those of a TCP segment. Options and data follow. */
struct frame {
	__be16 protocol, reserved;
	struct iphdr ip;
	struct tcphdr tcp;
};

#define SEQUENCE	0xfffffa00
#define DATA_OFFSET	SZ_1K

/* Puts headers with wrong checksums right before @length bytes of data at DATA_OFFSET. */
static struct frame *build_frame(struct ulp_test *t, u32 options, u32 length)
{
	struct frame *frame = (void *)t->buf + DATA_OFFSET - options - sizeof(*frame);

	ulp_fill(t, DATA_OFFSET, length, 0);
	ib_dma_sync_single_for_cpu(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	*frame = (struct frame){
		.protocol = htons(ETH_P_IP),
		.ip = {
			.version = 4,
			.ihl = sizeof(frame->ip) / 4,
			.tot_len = htons(sizeof(frame->ip) + sizeof(frame->tcp) + options + length),
			.ttl = 1,
			.protocol = IPPROTO_TCP,
			.saddr = htonl(0xc0000201),
			.daddr = htonl(0xc0000202),
		},
		.tcp = { .seq = htonl(SEQUENCE), .doff = (sizeof(frame->tcp) + options) / 4, .ack = 1 },
	};
	return frame;
}

/* Checks that datagram @n is a valid segment, with @length bytes of the data from @first on. */
static int expect_segment(struct ulp_test *t, struct pair *pair, u32 n, u32 options, u32 first,
			  u32 length)
{
	const struct frame *frame = arrived(t, n);
	u32 segment = sizeof(frame->tcp) + options + length;
	struct ib_wc wc;

	ULP_TRY(t, arrive(t, pair, n, sizeof(*frame) + options + length, &wc));
	ULP_CHECK(t, wc.wc_flags & IB_WC_IP_CSUM_OK, "segment %u is not reported as right", n);
	ULP_EXPECT(t, ntohs(frame->ip.tot_len), sizeof(frame->ip) + segment);
	ULP_EXPECT(t, ntohl(frame->tcp.seq), (u32)(SEQUENCE + first));
	ULP_CHECK(t, !ip_fast_csum(&frame->ip, frame->ip.ihl), "wrong IP checksum");
	ULP_CHECK(t, !csum_tcpudp_magic(frame->ip.saddr, frame->ip.daddr, segment, IPPROTO_TCP,
					csum_partial(&frame->tcp, segment, 0)),
		  "wrong TCP checksum");
	ULP_CHECK(t, !memcmp((void *)(frame + 1) + options, t->buf + DATA_OFFSET + first, length),
		  "segment %u has the wrong data", n);
	return 0;
}

static int checksum_offload(struct ulp_test *t)
{
	const u32 length = 1001, whole = sizeof(struct frame) + length;
	const u32 start = DATA_OFFSET - sizeof(struct frame);
	struct pair pair;
	struct ib_wc wc;

	ULP_CHECK(t, t->dev->attrs.device_cap_flags & IB_DEVICE_UD_IP_CSUM, "not advertised");
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, create_pair(t, 0, &pair));
	build_frame(t, 0, length);

	ULP_TRY(t, transmit(t, &pair, start, whole, IB_WC_SEND));
	ULP_TRY(t, arrive(t, &pair, 0, whole, &wc));
	ULP_CHECK(t, !(wc.wc_flags & IB_WC_IP_CSUM_OK), "wrong checksums are reported as right");

	pair.send.wr.send_flags = IB_SEND_IP_CSUM;
	ULP_TRY(t, transmit(t, &pair, start, whole, IB_WC_SEND));
	return expect_segment(t, &pair, 1, 0, 0, length);
}

static int send_large(struct ulp_test *t, u32 options)
{
	const u32 mss = 1000, length = (DEPTH - 1) * mss + 333;
	struct pair pair;

	ULP_TRY(t, create_pair(t, IB_QP_CREATE_IPOIB_UD_LSO, &pair));
	pair.send.wr.opcode = IB_WR_LSO;
	pair.send.wr.send_flags = IB_SEND_IP_CSUM;
	pair.send.header = build_frame(t, options, length);
	pair.send.hlen = sizeof(struct frame) + options;
	pair.send.mss = mss;
	ULP_TRY(t, transmit(t, &pair, DATA_OFFSET, length, IB_WC_LSO));
	for (u32 n = 0; n < DEPTH; n++)
		ULP_TRY(t, expect_segment(t, &pair, n, options, n * mss, min(mss, length - n * mss)));
	return 0;
}

static int large_send(struct ulp_test *t)
{
	ULP_CHECK(t, t->dev->attrs.kernel_cap_flags & IBK_UD_TSO, "not advertised");
	ULP_TRY(t, ulp_open(t, 0));
	/* With more than 16 bytes of options, the headers pass 64 bytes of the request. */
	for (u32 options = 0; options <= 40; options += 4)
		ULP_CHECK(t, !send_large(t, options), "with %u bytes of options", options);
	return 0;
}

const struct ulp_case ulp_datagram_cases[] = {
	ULP_CASE(datagram),
	ULP_CASE(checksum_offload),
	ULP_CASE(large_send),
	{}
};
