// SPDX-License-Identifier: GPL-2.0
/* What a frame costs a network driver. eth0 sends, and eth1 receives. */

#include <linux/etherdevice.h>
#include <linux/filter.h>
#include <linux/rtnetlink.h>
#include <linux/udp.h>
#include <net/ip.h>

#include "bench.h"

/* Less than a poll's budget. */
#define BURST 32
/* With either driver about every second burst costs more, so a median of single ones flips. */
#define BURSTS_PER_SAMPLE 8

struct wire {
	struct net_device *sender, *receiver;
	struct netdev_queue *txq;
	u32 delivered;
};

static void release_interface(void *dev)
{
	dev_put(dev);
}

static int find_interface(struct ulp_test *t, const char *name, struct net_device **dev)
{
	*dev = dev_get_by_name(&init_net, name);
	ULP_CHECK(t, *dev, "there is no %s", name);
	ULP_TRY(t, ulp_defer(t, release_interface, *dev));
	ULP_CHECK(t, netif_running(*dev) && netif_carrier_ok(*dev), "%s is down", name);
	return 0;
}

/* Stands in for the protocols, whose cost is the same under any driver. */
static rx_handler_result_t consume(struct sk_buff **skb)
{
	struct wire *wire = rcu_dereference((*skb)->dev->rx_handler_data);

	wire->delivered++;
	consume_skb(*skb);
	return RX_HANDLER_CONSUMED;
}

static void release_handler(void *dev)
{
	rtnl_lock();
	netdev_rx_handler_unregister(dev);
	rtnl_unlock();
}

static int open_wire(struct ulp_test *t, struct wire *wire)
{
	int error;

	ULP_TRY(t, find_interface(t, "eth0", &wire->sender));
	ULP_TRY(t, find_interface(t, "eth1", &wire->receiver));
	wire->txq = netdev_get_tx_queue(wire->sender, 0);
	t->function = wire->sender->dev.parent;
	rtnl_lock();
	error = netdev_rx_handler_register(wire->receiver, consume, wire);
	rtnl_unlock();
	ULP_TRY(t, error);
	return ulp_defer(t, release_handler, wire->receiver);
}

/* A UDP datagram whose checksum is left to the adapter. */
static struct sk_buff *datagram(struct net_device *from, const u8 *to, u32 length)
{
	struct sk_buff *skb = netdev_alloc_skb(from, length);
	struct udphdr *udp;
	struct iphdr *ip;

	if (!skb)
		return NULL;
	skb_reserve(skb, ETH_HLEN);
	ip = skb_put_zero(skb, length - ETH_HLEN);
	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tot_len = htons(skb->len),
		.frag_off = htons(IP_DF),
		.ttl = IPDEFTTL,
		.protocol = IPPROTO_UDP,
		.saddr = htonl(0xc0000201),
		.daddr = htonl(0xc0000202),
	};
	ip_send_check(ip);
	udp = (void *)(ip + 1);
	*udp = (struct udphdr){ .source = htons(9), .dest = htons(9) };
	udp->len = htons(skb->len - sizeof(*ip));
	udp->check = ~csum_tcpudp_magic(ip->saddr, ip->daddr, ntohs(udp->len), IPPROTO_UDP, 0);
	skb_reset_network_header(skb);
	skb_partial_csum_set(skb, sizeof(*ip), offsetof(struct udphdr, check));
	skb->protocol = htons(ETH_P_IP);
	eth_header(skb, from, ETH_P_IP, to, NULL, skb->len);
	skb_reset_mac_header(skb);
	return skb;
}

static int transmit(struct wire *wire, struct sk_buff **burst, bool batched)
{
	int status = NETDEV_TX_OK;

	for (int i = 0; i < BURST; i++)
		status |= netdev_start_xmit(burst[i], wire->sender, wire->txq,
					    batched && i + 1 < BURST);
	return status;
}

/* Takes a poll of @dev away from the softirq, which would run both ports' polls together. */
static struct napi_struct *take_scheduled(struct net_device *dev)
{
	struct napi_struct *napi;

	guard(irqsave)();
	list_for_each_entry(napi, &this_cpu_ptr(&softnet_data)->poll_list, poll_list) {
		if (napi->dev == dev) {
			list_del_init(&napi->poll_list);
			return napi;
		}
	}
	return NULL;
}

/* Waits for an interrupt of @dev, and runs the poll that it asks for. */
static int poll(struct ulp_test *t, struct net_device *dev, struct bench_cost *cost, u32 *frames)
{
	unsigned long deadline = jiffies + HZ;
	struct napi_struct *napi;
	int work;

	while (!(napi = take_scheduled(dev)))
		ULP_CHECK(t, time_before(jiffies, deadline), "%s had no interrupt", dev->name);
	work = bench_span(t, cost, napi->poll(napi, NAPI_POLL_WEIGHT));
	if (work == NAPI_POLL_WEIGHT)
		__napi_schedule(napi);
	*frames += work;
	return 0;
}

static bool is_sending(struct netdev_queue *txq)
{
#ifdef CONFIG_BQL
	return txq->dql.num_queued != txq->dql.num_completed;
#else
	return false;
#endif
}

struct traffic {
	const char *name;
	u32 length;
	bool batched;
	/* eth1 takes the frames, and is what is measured. */
	bool received;
	/* So many of a burst get past its driver. */
	u32 delivered;
};

/* Softirqs must be off. */
static int run_burst(struct ulp_test *t, struct wire *wire, const struct traffic *traffic,
		     struct bench_cost *cost)
{
	static const u8 nobody[ETH_ALEN] = { 0x02, 0, 0, 0, 0, 0x77 };
	const u8 *to = traffic->received ? wire->receiver->dev_addr : nobody;
	struct bench_cost ignored = {}, *sending = traffic->received ? &ignored : cost;
	struct sk_buff *burst[BURST];
	u32 completed = 0, received = 0;
	int status;

	for (int i = 0; i < BURST; i++) {
		burst[i] = datagram(wire->sender, to, traffic->length);
		if (!burst[i]) {
			while (i--)
				kfree_skb(burst[i]);
			return -ENOMEM;
		}
	}
	wire->delivered = 0;
	__netif_tx_lock(wire->txq, smp_processor_id());
	status = bench_span(t, sending, transmit(wire, burst, traffic->batched));
	__netif_tx_unlock(wire->txq);
	ULP_EXPECT(t, status, NETDEV_TX_OK);

	ULP_CHECK(t, is_sending(wire->txq), "byte queue limits have counted nothing");
	while (is_sending(wire->txq))
		ULP_TRY(t, poll(t, wire->sender, sending, &completed));
	while (traffic->received && received < BURST)
		ULP_TRY(t, poll(t, wire->receiver, cost, &received));
	ULP_EXPECT(t, wire->delivered, traffic->delivered);
	return 0;
}

static int measure(struct ulp_test *t, const struct traffic *traffic)
{
	/* A driver may reuse its buffers only once it has been round its ring. */
	const int warm_up = 2 * 1024 / (BURSTS_PER_SAMPLE * BURST);
	struct bench_series *series = ulp_alloc(t, sizeof(*series));
	struct wire *wire = ulp_alloc(t, sizeof(*wire));

	ULP_CHECK(t, series && wire, "no memory");
	ULP_TRY(t, open_wire(t, wire));
	for (int i = -warm_up; i < BENCH_SAMPLES; i++) {
		struct bench_cost cost = {};

		for (int burst = 0; burst < BURSTS_PER_SAMPLE; burst++) {
			struct bpf_net_context storage, *context;
			int error;

			local_bh_disable();
			context = bpf_net_ctx_set(&storage);
			error = run_burst(t, wire, traffic, &cost);
			bpf_net_ctx_clear(context);
			local_bh_enable();
			ULP_TRY(t, error);
		}
		series->samples[max(i, 0)] = cost;
	}
	bench_report(t, traffic->name, series, BURSTS_PER_SAMPLE * BURST);
	return 0;
}

static int eth_tx(struct ulp_test *t)
{
	return measure(t, &(struct traffic){ "eth_tx", ETH_FRAME_LEN });
}

static int eth_tx_short(struct ulp_test *t)
{
	return measure(t, &(struct traffic){ "eth_tx_short", ETH_ZLEN });
}

static int eth_tx_batch(struct ulp_test *t)
{
	return measure(t, &(struct traffic){ "eth_tx_batch", ETH_FRAME_LEN, .batched = true });
}

static int eth_rx(struct ulp_test *t)
{
	return measure(t, &(struct traffic){ "eth_rx", ETH_FRAME_LEN, .received = true,
					     .delivered = BURST });
}

/* eth1 must have a program that drops all. */
static int xdp_drop(struct ulp_test *t)
{
	return measure(t, &(struct traffic){ "xdp_drop", ETH_ZLEN, .received = true });
}

const struct ulp_case bench_ethernet_cases[] = {
	ULP_CASE(eth_tx),
	ULP_CASE(eth_tx_short),
	ULP_CASE(eth_tx_batch),
	ULP_CASE(eth_rx),
	ULP_CASE(xdp_drop),
	{}
};
