// SPDX-License-Identifier: GPL-2.0
/*
 * Plays a busy device on the adapter's INTx line, since the lab has no real one.
 *
 * A write of an IRQ number to /sys/kernel/debug/mlxrs_test_ulp/neighbour blocks
 * until it is interrupted, and meanwhile runs that IRQ's handlers again and again.
 */

#include <linux/debugfs.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/sched/signal.h>

#include "ulp.h"

#define NEIGHBOUR_PERIOD ms_to_ktime(10)

struct ulp_neighbour {
	struct hrtimer timer;
	unsigned int irq;
};

static irqreturn_t neighbour_interrupt(int irq, void *neighbour)
{
	return IRQ_HANDLED;
}

/* x86 runs handlers only in hard interrupt context, which a timer provides. */
static enum hrtimer_restart neighbour_raise(struct hrtimer *timer)
{
	generic_handle_irq(container_of(timer, struct ulp_neighbour, timer)->irq);
	hrtimer_forward_now(timer, NEIGHBOUR_PERIOD);
	return HRTIMER_RESTART;
}

static int neighbour_run(void *unused, u64 irq)
{
	struct ulp_neighbour neighbour = { .irq = irq };
	int ret;

	ret = request_irq(irq, neighbour_interrupt, IRQF_SHARED, "neighbour", &neighbour);
	if (ret)
		return ret;
	hrtimer_setup_on_stack(&neighbour.timer, neighbour_raise, CLOCK_MONOTONIC,
			       HRTIMER_MODE_REL_HARD);
	hrtimer_start(&neighbour.timer, NEIGHBOUR_PERIOD, HRTIMER_MODE_REL_HARD);
	while (!signal_pending(current))
		schedule_timeout_interruptible(MAX_SCHEDULE_TIMEOUT);
	hrtimer_cancel(&neighbour.timer);
	destroy_hrtimer_on_stack(&neighbour.timer);
	free_irq(irq, &neighbour);
	return 0;
}
DEFINE_SIMPLE_ATTRIBUTE(neighbour_fops, NULL, neighbour_run, "%llu\n");

void ulp_add_neighbour(struct dentry *root)
{
	debugfs_create_file("neighbour", 0200, root, NULL, &neighbour_fops);
}
