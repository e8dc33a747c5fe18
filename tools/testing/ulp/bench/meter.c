// SPDX-License-Identifier: GPL-2.0
/* Counts instructions, the adapter's work and kernel memory. Needs `scripts/lab --icount`. */

#include <linux/kthread.h>
#include <linux/pci.h>
#include <linux/sort.h>
#include <linux/vmstat.h>

#include "bench.h"

/* Where the emulator has its counts, in configuration space. */
#define ACTIVITY 0x40

static const char *const unit_names[] = {
	"instructions", "commands", "doorbells", "reads", "lines", "locked", "shared_lines",
};

u64 bench_spins;

void bench_add_activity(struct device *function, struct bench_cost *cost, int sign)
{
	for (int unit = BENCH_COMMANDS; unit <= BENCH_READS; unit++) {
		u32 count;

		pci_read_config_dword(to_pci_dev(function),
				      ACTIVITY + 4 * (unit - BENCH_COMMANDS), &count);
		cost->of[unit] = (u32)(cost->of[unit] + sign * count);
	}
}

void bench_add_footprint(struct bench_cost *cost, const struct bench_footprint *footprint)
{
	for (int i = 0; i < ARRAY_SIZE(footprint->of); i++)
		cost->of[BENCH_LINES + i] += footprint->of[i];
}

/*
 * A CPU that halts lets the clock run on by the host's. This keeps it busy
 * instead, with a loop whose instructions bench_clock() leaves out.
 */
static int spin(void *unused)
{
	while (!kthread_should_stop()) {
#ifdef CONFIG_X86
		asm volatile("1: incq %0; testq %2, %1; jz 1b"
			     : "+m"(bench_spins)
			     : "m"(current_thread_info()->flags),
			       "i"(_TIF_NEED_RESCHED | _TIF_NEED_RESCHED_LAZY)
			     : "cc");
#endif
		schedule();
	}
	return 0;
}

static void stop_spinning(void *spinner)
{
	kthread_stop(spinner);
}

/* Takes waits out of the case's spans. It must have a real-time priority, to be woken at once. */
int bench_spin(struct ulp_test *t)
{
	struct task_struct *spinner = kthread_run(spin, NULL, "bench-spin");

	ULP_TRY(t, PTR_ERR_OR_ZERO(spinner));
	return ulp_defer(t, stop_spinning, spinner);
}

static int compare(const void *a, const void *b)
{
	return cmp_int(*(u64 *)a, *(u64 *)b);
}

/* Reports each unit's sample of that @rank, from the least. */
void bench_report_rank(struct ulp_test *t, const char *name, const struct bench_series *series,
		       u32 operations, int rank)
{
	u64 values[BENCH_SAMPLES];

	for (int unit = 0; unit < BENCH_UNITS; unit++) {
		for (int i = 0; i < BENCH_SAMPLES; i++)
			values[i] = series->samples[i].of[unit];
		sort(values, BENCH_SAMPLES, sizeof(*values), compare, NULL);
		seq_printf(t->report, "%s.%s %llu\n", name, unit_names[unit], values[rank]);
	}
	seq_printf(t->report, "%s.operations %u\n", name, operations);
}

/* The bytes that are neither free nor a process's or a file's. */
u64 bench_kernel_memory(void)
{
	struct pglist_data *node = NODE_DATA(0);
	long pages = totalram_pages();

	rcu_barrier();
	for (struct zone *zone = node->node_zones; zone < node->node_zones + MAX_NR_ZONES; zone++) {
		int cpu;

		if (!populated_zone(zone))
			continue;
		pages -= zone_page_state_snapshot(zone, NR_FREE_PAGES);
		for_each_online_cpu(cpu)
			pages -= per_cpu_ptr(zone->per_cpu_pageset, cpu)->count;
	}
	pages -= global_node_page_state(NR_ANON_MAPPED) + global_node_page_state(NR_FILE_PAGES) +
		 global_node_page_state(NR_PAGETABLE);
	return (u64)pages << PAGE_SHIFT;
}

static int bench_memory_show(struct seq_file *file, void *unused)
{
	seq_printf(file, "%llu\n", bench_kernel_memory());
	return 0;
}

static int bench_memory_open(struct inode *inode, struct file *file)
{
	return single_open(file, bench_memory_show, NULL);
}

const struct file_operations bench_memory_fops = {
	.owner = THIS_MODULE,
	.open = bench_memory_open,
	.read = seq_read,
	.release = single_release,
};

/* The meter for a process: a write starts a span, and a read ends it and gives a bench_cost. */
struct meter {
	struct ib_device *dev;
	struct task_struct *spinner;
	struct bench_cost cost;
};

static int meter_open(struct inode *inode, struct file *file)
{
	struct meter *meter = kzalloc_obj(*meter);

	if (!meter)
		return -ENOMEM;
	meter->dev = inode->i_private;
	meter->spinner = kthread_run(spin, NULL, "bench-spin");
	if (IS_ERR(meter->spinner)) {
		int error = PTR_ERR(meter->spinner);

		kfree(meter);
		return error;
	}
	file->private_data = meter;
	return 0;
}

static ssize_t meter_start(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	struct meter *meter = file->private_data;

	meter->cost = (struct bench_cost){};
	bench_add_activity(meter->dev->dev.parent, &meter->cost, -1);
	meter->cost.of[BENCH_INSTRUCTIONS] = -bench_clock();
	return size;
}

static ssize_t meter_stop(struct file *file, char __user *to, size_t size, loff_t *offset)
{
	struct meter *meter = file->private_data;
	loff_t start = 0;

	meter->cost.of[BENCH_INSTRUCTIONS] += bench_clock();
	bench_add_activity(meter->dev->dev.parent, &meter->cost, 1);
	return simple_read_from_buffer(to, size, &start, &meter->cost, sizeof(meter->cost));
}

static int meter_release(struct inode *inode, struct file *file)
{
	struct meter *meter = file->private_data;

	kthread_stop(meter->spinner);
	kfree(meter);
	return 0;
}

const struct file_operations bench_meter_fops = {
	.owner = THIS_MODULE,
	.open = meter_open,
	.write = meter_start,
	.read = meter_stop,
	.release = meter_release,
};
