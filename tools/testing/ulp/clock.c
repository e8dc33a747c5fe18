// SPDX-License-Identifier: GPL-2.0
/*
 * While this module is loaded, jiffies pass about ten times as fast whenever the guest is idle. So
 * a driver keeps its real timeouts and settle times, and a test need not sit through them.
 */

#include <linux/delay.h>
#include <linux/kernel_stat.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/stop_machine.h>

#define INTERVAL_US	50000
#define LEAP		(HZ / 2)

static struct task_struct *thread;

/* The mean over all CPUs. */
static u64 idle_us(void)
{
	u64 sum = 0;
	int cpu;

	for_each_online_cpu(cpu)
		sum += get_cpu_idle_time_us(cpu, NULL);
	return sum / num_online_cpus();
}

/* No module can take jiffies_lock, but with the machine stopped nobody else holds it. */
static int leap(void *unused)
{
	jiffies_64 += LEAP;
	return 0;
}

static int hurry(void *unused)
{
	while (!kthread_should_stop()) {
		ktime_t start = ktime_get();
		u64 before = idle_us();

		usleep_range_idle(INTERVAL_US, INTERVAL_US);
		if (idle_us() - before > ktime_us_delta(ktime_get(), start) * 3 / 4)
			stop_machine(leap, NULL, NULL);
	}
	return 0;
}

static int __init clock_init(void)
{
	thread = kthread_run(hurry, NULL, KBUILD_MODNAME);
	return PTR_ERR_OR_ZERO(thread);
}
module_init(clock_init);

static void __exit clock_exit(void)
{
	kthread_stop(thread);
}
module_exit(clock_exit);

MODULE_DESCRIPTION("Shortens the waits of an idle guest");
MODULE_LICENSE("GPL");
