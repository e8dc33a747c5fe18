// SPDX-License-Identifier: GPL-2.0
/* What a kernel CQ costs to create, keep and resize. */

#include <linux/kprobes.h>

#include "bench.h"

static const struct ib_cq_init_attr small_cq = { .cqe = 63 };

static int kernel_cq(struct ulp_test *t)
{
	struct bench_series *series = ulp_alloc(t, 2 * sizeof(*series));

	ULP_CHECK(t, series, "no memory");
	ULP_TRY(t, bench_spin(t));
	for (int i = 0; i < BENCH_SAMPLES; i++) {
		struct ib_cq *cq = (void *)bench_span(t, &series[0].samples[i],
						      ib_create_cq(t->dev, NULL, NULL, NULL, &small_cq));

		ULP_TRY(t, PTR_ERR_OR_ZERO(cq));
		ULP_TRY(t, bench_span(t, &series[1].samples[i], ib_destroy_cq_user(cq, NULL)));
	}
	/* These spans sleep, so about half of them meet a tick of the timer. */
	bench_report_rank(t, "create_kernel_cq", &series[0], 1, BENCH_SAMPLES / 4);
	bench_report_rank(t, "destroy_kernel_cq", &series[1], 1, BENCH_SAMPLES / 4);
	return 0;
}

static int kernel_cq_memory(struct ulp_test *t)
{
	const u32 count = 1000;
	u64 before = bench_kernel_memory();
	struct ib_cq *cq;

	for (u32 i = 0; i < count; i++)
		ULP_TRY(t, ulp_create_cq(t, small_cq.cqe, NULL, &cq));
	ulp_count(t, "memory_per_kernel_cq.bytes", bench_kernel_memory() - before);
	ulp_count(t, "memory_per_kernel_cq.operations", count);
	return 0;
}

/* Leaves @count completions of empty RDMA writes on @cq. */
static int fill(struct ulp_test *t, struct ib_cq *cq, u32 count)
{
	const u32 depth = min(count, 2048), length = min(count, 128);
	struct ib_rdma_wr *chain = ulp_alloc(t, length * sizeof(*chain));
	struct ulp_link link;

	ULP_CHECK(t, chain, "no memory");
	for (u32 i = 0; i < length; i++)
		chain[i].wr = (struct ib_send_wr){
			.next = i + 1 < length ? &chain[i + 1].wr : NULL,
			.opcode = IB_WR_RDMA_WRITE,
			.send_flags = IB_SEND_SIGNALED,
		};
	for (u32 posted = 0; posted < count; posted += length) {
		if (posted % depth == 0)
			ULP_TRY(t, ulp_link_on(t, &link, cq, cq, depth));
		ULP_TRY(t, ib_post_send(link.requester,
					&chain[length - min(length, count - posted)].wr, NULL));
	}
	return 0;
}

/* Destroys QPs of @cq, each with a completion there if they are @busy, and reports the least cost. */
static int destroy_qps(struct ulp_test *t, struct ib_cq *cq, bool busy, const char *name)
{
	struct ib_rdma_wr flushed = { .wr.opcode = IB_WR_RDMA_WRITE };
	u64 least = U64_MAX;

	for (int round = 0; round < 3; round++) {
		struct ib_qp_init_attr attr = {
			.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IB_QPT_RC,
		};
		struct ib_qp_attr init = { .qp_state = IB_QPS_INIT, .port_num = ULP_PORT };
		struct ib_qp *qp = ib_create_qp(t->pd, &attr);
		struct bench_cost cost = {};
		int prepared;

		ULP_TRY(t, PTR_ERR_OR_ZERO(qp));
		prepared = ib_modify_qp(qp, &init, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT |
						   IB_QP_ACCESS_FLAGS) ?:
			   ulp_move(qp, IB_QPS_ERR);
		if (busy && !prepared)
			prepared = ib_post_send(qp, &flushed.wr, NULL);
		ULP_TRY(t, bench_span(t, &cost, ib_destroy_qp(qp)));
		ULP_TRY(t, prepared);
		least = min(least, cost.of[BENCH_INSTRUCTIONS]);
	}
	seq_printf(t->report, "%s.instructions %llu\n%s.operations 1\n", name, least, name);
	return 0;
}

static int destroy_on_full_cq(struct ulp_test *t)
{
	struct ib_cq *cq;

	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, ulp_create_cq(t, t->dev->attrs.max_cqe, NULL, &cq));
	ULP_TRY(t, bench_spin(t));
	ULP_TRY(t, destroy_qps(t, cq, false, "destroy_drained_qp_on_empty_cq"));
	ULP_TRY(t, destroy_qps(t, cq, true, "destroy_busy_qp_on_empty_cq"));
	ULP_TRY(t, fill(t, cq, cq->cqe - 1));
	ULP_TRY(t, destroy_qps(t, cq, false, "destroy_drained_qp_on_full_cq"));
	ULP_TRY(t, destroy_qps(t, cq, true, "destroy_busy_qp_on_full_cq"));
	/* Or else each of the QPs that filled it would sweep it. */
	while (ib_poll_cq(cq, 1, &(struct ib_wc){}) == 1)
		cond_resched();
	return 0;
}

#ifdef CONFIG_KPROBES
/* Times each lock that the driver holds with interrupts off, in one task. */
static struct {
	struct task_struct *task;
	struct module *driver;
	u64 start, longest;
} watch;

static int on_lock(struct kprobe *probe, struct pt_regs *regs)
{
	if (current == watch.task && within_module(*(unsigned long *)regs->sp, watch.driver) &&
	    !regs_irqs_disabled(regs))
		watch.start = bench_clock();
	return 0;
}

static int on_unlock(struct kprobe *probe, struct pt_regs *regs)
{
	if (current == watch.task && watch.start && regs_irqs_disabled(regs)) {
		watch.longest = max(watch.longest, bench_clock() - watch.start);
		watch.start = 0;
	}
	return 0;
}

static void release_probe(void *probe)
{
	unregister_kprobe(probe);
}

static int add_probe(struct ulp_test *t, const char *function, kprobe_pre_handler_t handler)
{
	struct kprobe *probe = ulp_alloc(t, sizeof(*probe));

	ULP_CHECK(t, probe, "no memory");
	*probe = (struct kprobe){ .symbol_name = function, .pre_handler = handler };
	ULP_TRY(t, register_kprobe(probe));
	return ulp_defer(t, release_probe, probe);
}

/* The least of several resizes' longest spans, since a span may have met an interrupt first. */
static int longest_span(struct ulp_test *t, struct ib_cq *cq, u32 slots, const char *name)
{
	u64 least = U64_MAX;

	for (int round = 0; round < 6; round++) {
		int resized;

		watch.longest = 0;
		watch.task = current;
		resized = t->resize_cq(cq, round % 2 ? slots - 1 : slots / 2 - 1);
		watch.task = NULL;
		ULP_TRY(t, resized);
		ULP_CHECK(t, watch.longest, "the resize took no lock that is watched");
		least = min(least, watch.longest);
	}
	ulp_count(t, name, least);
	return 0;
}

static int resize_pending(struct ulp_test *t, u32 pending, u32 slots, const char *name)
{
	void *mark = ulp_mark(t);
	struct ib_cq *cq;
	struct ib_wc wc;

	ULP_TRY(t, ulp_create_cq(t, slots - 1, NULL, &cq));
	ULP_TRY(t, fill(t, cq, pending));
	ULP_TRY(t, longest_span(t, cq, slots, name));
	while (pending--)
		ULP_TRY(t, ulp_expect_wc(t, cq, 0, IB_WC_RDMA_WRITE, &wc));
	ulp_release_to(t, mark);
	return 0;
}

static int resize_interrupts_off(struct ulp_test *t)
{
	/* InfiniHost's largest ring but one holds only 65,535. */
	u32 slots = min(SZ_256K, t->dev->attrs.max_cqe + 1);

	watch.driver = t->dev->ops.owner;
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, add_probe(t, "_raw_spin_lock_irqsave", on_lock));
	ULP_TRY(t, add_probe(t, "_raw_spin_unlock_irqrestore", on_unlock));
	ULP_TRY(t, resize_pending(t, 16, 64, "interrupts_off_few"));
	return resize_pending(t, min(SZ_64K, slots / 2 - 1), slots, "interrupts_off_many");
}
#endif

const struct ulp_case bench_cq_cases[] = {
	ULP_CASE(kernel_cq),
	ULP_CASE(kernel_cq_memory),
	ULP_CASE(destroy_on_full_cq),
#ifdef CONFIG_KPROBES
	ULP_RESIZE_CASE(resize_interrupts_off),
#endif
	{}
};
