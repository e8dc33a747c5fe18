// SPDX-License-Identifier: GPL-2.0
/*
 * The helpers of the net crate, named as helpers.c says. This file is also the
 * input of that crate's bindgen run.
 */

#include "../net_helper.h"

/* These bindings need none of its types. */
#ifndef __BINDGEN__
#include <rdma/ib_verbs.h>
#endif

const unsigned int RUST_CONST_HELPER_SKB_XDP_HEADROOM = XDP_PACKET_HEADROOM + NET_IP_ALIGN;
const unsigned int RUST_CONST_HELPER_SKB_TAILROOM = SKB_DATA_ALIGN(sizeof(struct skb_shared_info));
const unsigned int RUST_CONST_HELPER_SKB_MAX_FRAGS = MAX_SKB_FRAGS;
/* A page pool records each mapping with softirqs off, and would sleep there if it were let. */
const gfp_t RUST_CONST_HELPER_GFP_RX_FILL = GFP_ATOMIC | __GFP_NOWARN;
const gfp_t RUST_CONST_HELPER_GFP_RX_REFILL = GFP_ATOMIC | __GFP_NOWARN | __GFP_MEMALLOC;
const u32 RUST_CONST_HELPER_COALESCE_FIXED = ETHTOOL_COALESCE_USECS | ETHTOOL_COALESCE_MAX_FRAMES;
const u32 RUST_CONST_HELPER_COALESCE_BY_RATE = ETHTOOL_COALESCE_PKT_RATE_RX_USECS;

/* The device */

void rust_helper_netdev_add_priv_flags(struct net_device *dev, u32 flags)
{
	dev->priv_flags |= flags;
}

bool rust_helper_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

void rust_helper_netif_spread_xps_queue(struct net_device *dev, u16 index)
{
	unsigned int cpu = cpumask_local_spread(index, dev_to_node(dev->dev.parent));

	netif_set_xps_queue(dev, cpumask_of(cpu), index);
}

void rust_helper_netdev_set_parent(struct net_device *dev, struct device *parent)
{
	SET_NETDEV_DEV(dev, parent);
}

void rust_helper_dev_core_stats_tx_dropped_inc(struct net_device *dev)
{
	dev_core_stats_tx_dropped_inc(dev);
}

void rust_helper_softirqs_disable(void)
{
	local_bh_disable();
}

void rust_helper_softirqs_enable(void)
{
	local_bh_enable();
}

/* NAPI */

void rust_helper_netif_napi_add_config(struct net_device *dev, struct napi_struct *napi,
				       int (*poll)(struct napi_struct *, int), int index)
{
	netif_napi_add_config(dev, napi, poll, index);
}

void rust_helper_netif_napi_add_tx(struct net_device *dev, struct napi_struct *napi,
				   int (*poll)(struct napi_struct *, int))
{
	netif_napi_add_tx(dev, napi, poll);
}

void rust_helper_netif_napi_set_irq(struct napi_struct *napi, int irq)
{
	netif_napi_set_irq(napi, irq);
}

void rust_helper_netif_napi_del(struct napi_struct *napi)
{
	netif_napi_del(napi);
}

void rust_helper_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

/* Transmit queues */

void rust_helper___netif_tx_lock_bh(struct netdev_queue *txq)
{
	__netif_tx_lock_bh(txq);
}

void rust_helper___netif_tx_unlock_bh(struct netdev_queue *txq)
{
	__netif_tx_unlock_bh(txq);
}

void rust_helper_netif_tx_start_queue(struct netdev_queue *txq)
{
	netif_tx_start_queue(txq);
}

void rust_helper_netif_tx_stop_queue(struct netdev_queue *txq)
{
	netif_tx_stop_queue(txq);
}

bool rust_helper_netdev_tx_sent_in_batch(struct netdev_queue *txq, unsigned int bytes)
{
	return __netdev_tx_sent_queue(txq, bytes, netdev_xmit_more());
}

/* Returns whether the driver has stopped the queue. */
bool rust_helper_netdev_txq_completed_mb(struct netdev_queue *txq, unsigned int packets,
					 unsigned int bytes)
{
	netdev_txq_completed_mb(txq, packets, bytes);
	return netif_tx_queue_stopped(txq);
}

void rust_helper_netdev_tx_reset_queue(struct netdev_queue *txq)
{
	netdev_tx_reset_queue(txq);
}

/* Socket buffers */

unsigned int rust_helper_skb_default_headroom(void)
{
	return NET_SKB_PAD + NET_IP_ALIGN;
}

void rust_helper_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

/* -1 unless the TCP header starts in the head, which an older stack does not see to. */
int rust_helper_skb_tcp_all_headers_checked(const struct sk_buff *skb)
{
	if (!skb_transport_header_was_set(skb) || skb_transport_offset(skb) < 0 ||
	    skb_transport_offset(skb) + sizeof(struct tcphdr) > skb_headlen(skb))
		return -1;
	return skb_tcp_all_headers(skb);
}

int rust_helper___skb_put_padto(struct sk_buff *skb, unsigned int len, bool free_on_error)
{
	return __skb_put_padto(skb, len, free_on_error);
}

void rust_helper_skb_tx_timestamp(struct sk_buff *skb)
{
	skb_tx_timestamp(skb);
}

void rust_helper_skb_metadata_set(struct sk_buff *skb, u8 len)
{
	skb_metadata_set(skb, len);
}

void rust_helper_skb_add_rx_frag_va(struct sk_buff *skb, void *va, int len, unsigned int truesize)
{
	struct page *page = virt_to_head_page(va);

	skb_add_rx_frag(skb, skb_shinfo(skb)->nr_frags, page, va - page_address(page), len,
			truesize);
}

/* Streaming DMA. A mapping that fails has the address DMA_MAPPING_ERROR. */

dma_addr_t rust_helper_dma_map_to_device(struct device *dev, void *data, size_t size)
{
	dma_addr_t address = dma_map_single(dev, data, size, DMA_TO_DEVICE);

	return dma_mapping_error(dev, address) ? DMA_MAPPING_ERROR : address;
}

dma_addr_t rust_helper_skb_frag_map_to_device(struct device *dev, const skb_frag_t *frag)
{
	dma_addr_t address = skb_frag_dma_map(dev, frag, 0, skb_frag_size(frag), DMA_TO_DEVICE);

	return dma_mapping_error(dev, address) ? DMA_MAPPING_ERROR : address;
}

void rust_helper_dma_unmap_to_device(struct device *dev, dma_addr_t address, size_t size)
{
	dma_unmap_page(dev, address, size, DMA_TO_DEVICE);
}

bool rust_helper_dma_unmap_is_needed(struct device *dev)
{
	return dma_need_unmap(dev);
}

/* Page pools */

/* Takes a page that goes back to the pool after `parts` calls of page_pool_put_va(). */
void *rust_helper_page_pool_alloc_parts(struct page_pool *pool, gfp_t gfp, unsigned int parts,
					dma_addr_t *address)
{
	netmem_ref netmem = page_pool_alloc_netmems(pool, gfp);
	struct page *page = __netmem_to_page(netmem);

	if (unlikely(!netmem))
		return NULL;
	page_pool_fragment_page(page, parts);
	*address = page_pool_get_dma_addr(page);
	return page_address(page);
}

void rust_helper_page_pool_put_va(void *va)
{
	struct page *page = virt_to_head_page(va);

	page_pool_put_full_page(pp_page_to_nmdesc(page)->pp, page, false);
}

/* The pointer may only become NULL under a lock that is private to the core. */
void rust_helper_page_pool_leave_napi(struct page_pool *pool)
{
	static struct napi_struct never_polled = { .list_owner = -1 };

	WRITE_ONCE(pool->p.napi, &never_polled);
}

bool rust_helper_page_pool_needs_sync(const struct page_pool *pool)
{
	return dma_dev_need_sync(pool->p.dev);
}

void rust_helper_page_pool_sync_for_cpu(const struct page_pool *pool, dma_addr_t address, u32 size)
{
	dma_sync_single_for_cpu(pool->p.dev, address, size, pool->p.dma_dir);
}

void rust_helper_page_pool_sync_for_device(const struct page_pool *pool, dma_addr_t address,
					   u32 size)
{
	dma_sync_single_for_device(pool->p.dev, address, size, pool->p.dma_dir);
}

struct page_pool *rust_helper_page_pool_create_for_queue(struct net_device *dev,
							 struct napi_struct *napi,
							 unsigned int queue, unsigned int pages,
							 bool transmits)
{
	struct page_pool_params params = {
		.flags = PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV,
		.pool_size = pages,
		.nid = NUMA_NO_NODE,
		.dev = dev->dev.parent,
		.napi = napi,
		.dma_dir = transmits ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE,
		.max_len = PAGE_SIZE,
		.netdev = dev,
		.queue_idx = queue,
	};

	return page_pool_create(&params);
}

/* XDP */

u32 rust_helper_bpf_prog_run_xdp(const struct bpf_prog *prog, struct xdp_buff *xdp)
{
	return bpf_prog_run_xdp(prog, xdp);
}

void rust_helper_bpf_prog_inc(struct bpf_prog *prog)
{
	bpf_prog_inc(prog);
}

void rust_helper_bpf_prog_put(struct bpf_prog *prog)
{
	bpf_prog_put(prog);
}

void rust_helper_trace_xdp_exception(const struct net_device *dev, const struct bpf_prog *prog,
				     u32 action)
{
	trace_xdp_exception(dev, prog, action);
}

/* PTP, whose functions are inline in a kernel without it */

struct ptp_clock *rust_helper_ptp_clock_register(struct ptp_clock_info *info, struct device *parent)
{
	return ptp_clock_register(info, parent);
}

void rust_helper_ptp_clock_unregister(struct ptp_clock *clock)
{
	ptp_clock_unregister(clock);
}

int rust_helper_ptp_clock_index(struct ptp_clock *clock)
{
	return ptp_clock_index(clock);
}

/* devlink */

struct devlink *rust_helper_devlink_alloc(const struct devlink_ops *ops, size_t size,
					  struct device *dev)
{
	return devlink_alloc(ops, size, dev);
}

bool rust_helper_devlink_port_is_registered(const struct devlink_port *port)
{
	return port->registered;
}

/* A device that is no RDMA device counts as none. */
void rust_helper_devlink_port_set_infiniband(struct devlink_port *port, struct device *dev)
{
#ifndef __BINDGEN__
	bool is_rdma = dev && dev->class && !strcmp(dev->class->name, "infiniband");

	devlink_port_type_ib_set(port, is_rdma ? rdma_device_to_ibdev(dev) : NULL);
#endif
}
