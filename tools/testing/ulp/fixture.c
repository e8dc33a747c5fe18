// SPDX-License-Identifier: GPL-2.0
/* Verbs objects that last until the case returns, however it does. */

#include <linux/hash.h>
#include <linux/slab.h>
#include <rdma/ib_cache.h>

#include "ulp.h"

struct ulp_resource {
	struct list_head node;
	void (*release)(void *object);
	void *object;
};

/* Arranges for @release to be called on @object; at once, on failure. */
int ulp_defer(struct ulp_test *t, void (*release)(void *), void *object)
{
	struct ulp_resource *resource = kmalloc_obj(*resource);

	if (!resource) {
		release(object);
		return -ENOMEM;
	}
	resource->release = release;
	resource->object = object;
	list_add(&resource->node, &t->resources);
	return 0;
}

void *ulp_mark(struct ulp_test *t)
{
	return list_first_entry_or_null(&t->resources, struct ulp_resource, node);
}

/* Releases all that was created since ulp_mark() returned @mark. */
void ulp_release_to(struct ulp_test *t, void *mark)
{
	struct ulp_resource *resource;

	while ((resource = ulp_mark(t)) != mark) {
		list_del(&resource->node);
		resource->release(resource->object);
		kfree(resource);
	}
}

static void release_memory(void *memory)
{
	kfree(memory);
}

/* Returns zeroed memory, or NULL. */
void *ulp_alloc(struct ulp_test *t, size_t size)
{
	void *memory = kzalloc(size, GFP_KERNEL);

	return memory && !ulp_defer(t, release_memory, memory) ? memory : NULL;
}

static void release_pd(void *pd)
{
	ib_dealloc_pd(pd);
}

static void release_mapping(void *test)
{
	struct ulp_test *t = test;

	ib_dma_unmap_single(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
}

static int read_roce_address(struct ulp_test *t)
{
	const struct ib_gid_attr *attr = rdma_get_gid_attr(t->dev, ULP_PORT, 0);
	int err;

	if (IS_ERR(attr))
		return PTR_ERR(attr);
	t->gid = attr->gid;
	err = rdma_read_gid_l2_fields(attr, NULL, t->mac);
	rdma_put_gid_attr(attr);
	return err;
}

/* Gives the test a PD and a zeroed buffer, mapped for the device. */
int ulp_open(struct ulp_test *t, unsigned int pd_flags)
{
	struct ib_port_attr port;

	ULP_TRY(t, ib_query_port(t->dev, ULP_PORT, &port));
	ULP_EXPECT(t, port.state, IB_PORT_ACTIVE);
	t->lid = port.lid;
	if (rdma_protocol_roce(t->dev, ULP_PORT))
		ULP_TRY(t, read_roce_address(t));

	t->pd = ib_alloc_pd(t->dev, pd_flags);
	ULP_TRY(t, PTR_ERR_OR_ZERO(t->pd));
	ULP_TRY(t, ulp_defer(t, release_pd, t->pd));

	t->buf = ulp_alloc(t, ULP_BUF_SIZE);
	ULP_CHECK(t, t->buf, "no memory for the buffer");

	t->dma = ib_dma_map_single(t->dev, t->buf, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	ULP_TRY(t, ib_dma_mapping_error(t->dev, t->dma));
	return ulp_defer(t, release_mapping, t);
}

struct ib_sge ulp_sge(struct ulp_test *t, u32 offset, u32 length)
{
	return (struct ib_sge){
		.addr = t->dma + offset,
		.length = length,
		.lkey = t->pd->local_dma_lkey,
	};
}

static u8 pattern(u32 position)
{
	return hash_32(position + 1, 8);
}

/* Writes a test pattern, from its byte @first on. The device must be idle. */
void ulp_fill(struct ulp_test *t, u32 offset, u32 length, u32 first)
{
	ib_dma_sync_single_for_cpu(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	for (u32 i = 0; i < length; i++)
		t->buf[offset + i] = pattern(first + i);
	ib_dma_sync_single_for_device(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
}

/* Tells whether the buffer has what ulp_fill() would write, with a zero on each side. */
bool ulp_holds(struct ulp_test *t, u32 offset, u32 length, u32 first)
{
	bool same;

	ib_dma_sync_single_for_cpu(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	same = !t->buf[offset - 1] && !t->buf[offset + length];
	for (u32 i = 0; i < length; i++)
		same &= t->buf[offset + i] == pattern(first + i);
	ib_dma_sync_single_for_device(t->dev, t->dma, ULP_BUF_SIZE, DMA_BIDIRECTIONAL);
	return same;
}

struct ulp_cq_context {
	struct ulp_test *t;
	struct completion *event;
};

static void signal_event(struct ib_cq *unused, void *context)
{
	struct ulp_cq_context *cq = context;

	if (cq->event)
		complete(cq->event);
}

static void note_cq_event(struct ib_event *event, void *context)
{
	struct ulp_cq_context *cq = context;

	ulp_note_event(event, cq->t);
}

static void release_cq(void *cq)
{
	ib_destroy_cq(cq);
}

/* Each completion event completes @event, which may be NULL and must outlive the CQ. */
int ulp_create_cq(struct ulp_test *t, u32 cqe, struct completion *event, struct ib_cq **cq)
{
	struct ulp_cq_context *context = ulp_alloc(t, sizeof(*context));
	struct ib_cq_init_attr attr = { .cqe = cqe };

	ULP_CHECK(t, context, "no memory");
	*context = (struct ulp_cq_context){ t, event };
	*cq = ib_create_cq(t->dev, signal_event, note_cq_event, context, &attr);
	ULP_TRY(t, PTR_ERR_OR_ZERO(*cq));
	return ulp_defer(t, release_cq, *cq);
}

static void release_qp(void *qp)
{
	WARN_ON(ib_destroy_qp(qp));
}

void ulp_note_event(struct ib_event *event, void *test)
{
	struct ulp_test *t = test;

	set_bit(event->event, &t->events);
}

/* By default every send is signalled. @attr->cap is updated to what the QP really has. */
int ulp_create_qp(struct ulp_test *t, struct ib_qp_init_attr *attr, struct ib_qp **qp)
{
	attr->event_handler = ulp_note_event;
	attr->qp_context = t;
	*qp = ib_create_qp(t->pd, attr);
	ULP_TRY(t, PTR_ERR_OR_ZERO(*qp));
	return ulp_defer(t, release_qp, *qp);
}

static void release_srq(void *srq)
{
	ib_destroy_srq(srq);
}

int ulp_create_srq(struct ulp_test *t, u32 max_wr, struct ib_srq **srq)
{
	struct ib_srq_init_attr attr = {
		.event_handler = ulp_note_event,
		.srq_context = t,
		.attr = { .max_wr = max_wr, .max_sge = 1 },
	};

	*srq = ib_create_srq(t->pd, &attr);
	ULP_TRY(t, PTR_ERR_OR_ZERO(*srq));
	return ulp_defer(t, release_srq, *srq);
}

struct rdma_ah_attr ulp_own_address(struct ulp_test *t)
{
	struct rdma_ah_attr attr = { .type = rdma_ah_find_type(t->dev, ULP_PORT) };

	if (attr.type == RDMA_AH_ATTR_TYPE_ROCE) {
		rdma_ah_set_grh(&attr, &t->gid, 0, 0, 1, 0);
		memcpy(attr.roce.dmac, t->mac, ETH_ALEN);
	} else {
		rdma_ah_set_dlid(&attr, t->lid);
	}
	rdma_ah_set_port_num(&attr, ULP_PORT);
	return attr;
}

/* Waits for the next completion, which must be a successful @opcode of @wr_id. */
int ulp_expect_wc(struct ulp_test *t, struct ib_cq *cq, u64 wr_id, enum ib_wc_opcode opcode,
		  struct ib_wc *wc)
{
	int taken;

	ULP_CHECK(t, ulp_await(taken = ib_poll_cq(cq, 1, wc)), "%#llx never completed", wr_id);
	ULP_EXPECT(t, taken, 1);
	ULP_EXPECT(t, wc->status, IB_WC_SUCCESS);
	ULP_CHECK(t, wc->wr_id == wr_id, "%#llx completed, not %#llx", wc->wr_id, wr_id);
	ULP_EXPECT(t, wc->opcode, opcode);
	return 0;
}

int ulp_expect_empty(struct ulp_test *t, struct ib_cq *cq)
{
	struct ib_wc wc;

	ULP_EXPECT(t, ib_poll_cq(cq, 1, &wc), 0);
	return 0;
}
