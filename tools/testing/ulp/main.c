// SPDX-License-Identifier: GPL-2.0
/*
 * A ULP that tests a device's kernel verbs, and mlxrs_resize_cq().
 *
 * Reading /sys/kernel/debug/mlxrs_test_ulp/<device>/<case> runs that case on
 * port 1. The report has "NAME COUNT" lines for what was measured, "error: "
 * lines for what went wrong, innermost first, and last "pass" or "fail".
 * The cases in <device>/bench and in ethernet are those of `make bench`.
 */

#include <linux/debugfs.h>
#include <linux/module.h>

#include "bench/bench.h"

static const struct ulp_case *const ulp_suites[] = {
	ulp_datapath_cases,
	ulp_datagram_cases,
	ulp_control_cases,
	ulp_optional_cases,
	ulp_resize_cases,
	ulp_refusal_cases,
	ulp_race_cases,
	ulp_tally_cases,
	ulp_growth_cases,
	ulp_soak_cases,
	ulp_failure_cases,
	ulp_failing_cases,
	ulp_teardown_cases,
	ulp_unusual_cases,
	ulp_holder_cases,
};

static const struct ulp_case *const ulp_benchmarks[] = {
	bench_post_cases,
	bench_poll_cases,
	bench_cq_cases,
	bench_workload_cases,
};

static struct dentry *ulp_root;
static struct ib_client ulp_client;

static int ulp_run(struct ulp_test *t, const struct ulp_case *c)
{
	int ret;

	if (c->needs_mlxrs) {
		t->resize_cq = symbol_get(mlxrs_resize_cq);
		ULP_CHECK(t, t->resize_cq, "mlxrs is not loaded");
	}
	ret = c->run(t);
	ulp_release_to(t, NULL);
	if (c->needs_mlxrs)
		symbol_put(mlxrs_resize_cq);
	return ret;
}

static int ulp_case_show(struct seq_file *report, void *unused)
{
	struct ulp_test t = {
		.dev = report->private,
		.report = report,
		.resources = LIST_HEAD_INIT(t.resources),
	};

	t.function = t.dev ? t.dev->dev.parent : NULL;
	init_completion(&t.completed);
	seq_puts(report, ulp_run(&t, debugfs_get_aux(report->file)) ? "fail\n" : "pass\n");
	/* seq_file would retry with more room, and so run the case again. */
	return seq_has_overflowed(report) ? -EOVERFLOW : 0;
}
DEFINE_SHOW_ATTRIBUTE(ulp_case);

static void ulp_list(struct ib_device *dev, struct dentry *dir, const struct ulp_case *c)
{
	for (; c->name; c++)
		debugfs_create_file_aux(c->name, 0400, dir, dev, c, &ulp_case_fops);
}

static int ulp_add(struct ib_device *dev)
{
	struct dentry *dir = debugfs_create_dir(dev_name(&dev->dev), ulp_root);
	struct dentry *bench = debugfs_create_dir("bench", dir);

	for (int i = 0; i < ARRAY_SIZE(ulp_suites); i++)
		ulp_list(dev, dir, ulp_suites[i]);
	for (int i = 0; i < ARRAY_SIZE(ulp_benchmarks); i++)
		ulp_list(dev, bench, ulp_benchmarks[i]);
	debugfs_create_file("meter", 0600, bench, dev, &bench_meter_fops);
	ib_set_client_data(dev, &ulp_client, dir);
	ulp_arrive(dev);
	return 0;
}

static void ulp_remove(struct ib_device *dev, void *dir)
{
	/* Waits for any case that is running. */
	debugfs_remove(dir);
	ulp_depart(dev);
}

static struct ib_client ulp_client = {
	.name = KBUILD_MODNAME,
	.add = ulp_add,
	.remove = ulp_remove,
};

static int __init ulp_init(void)
{
	int ret;

	ulp_root = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file("let_go", 0400, ulp_root, NULL, &ulp_let_go_fops);
	debugfs_create_file("fragmented", 0400, ulp_root, NULL, &ulp_fragment_fops);
	debugfs_create_file("kernel_memory", 0400, ulp_root, NULL, &bench_memory_fops);
	ulp_list(NULL, debugfs_create_dir("ethernet", ulp_root), bench_ethernet_cases);
	ulp_add_neighbour(ulp_root);
	ulp_add_arrival(ulp_root);
	ret = ib_register_client(&ulp_client);
	if (ret)
		debugfs_remove(ulp_root);
	return ret;
}
module_init(ulp_init);

static void __exit ulp_exit(void)
{
	ulp_let_go();
	ib_unregister_client(&ulp_client);
	debugfs_remove(ulp_root);
}
module_exit(ulp_exit);

MODULE_DESCRIPTION("Tests of kernel verbs and of mlxrs CQ resize");
MODULE_LICENSE("GPL");
