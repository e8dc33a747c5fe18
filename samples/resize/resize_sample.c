// SPDX-License-Identifier: GPL-2.0
/*
 * A small ULP that gives each device a completion queue, and then enlarges it:
 *
 *	scripts/lab --module samples/resize -- sh -c 'dmesg | grep resize_sample'
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>
#include <rdma/mlxrs.h>

static unsigned int entries = 1000;
module_param(entries, uint, 0444);
MODULE_PARM_DESC(entries, "The completions that the queue is to hold");

static struct ib_client sample_client;

static int sample_add(struct ib_device *device)
{
	struct ib_cq *cq = ib_alloc_cq(device, NULL, 15, 0, IB_POLL_SOFTIRQ);
	int before, ret;

	if (IS_ERR(cq))
		return PTR_ERR(cq);

	/* QPs could be completing on it, and ib_core polling it, all the while. */
	before = cq->cqe;
	ret = mlxrs_resize_cq(cq, entries);
	if (ret)
		ibdev_info(device, "resize_sample: still %d entries: %pe\n", cq->cqe, ERR_PTR(ret));
	else
		ibdev_info(device, "resize_sample: from %d to %d entries\n", before, cq->cqe);

	ib_set_client_data(device, &sample_client, cq);
	return 0;
}

static void sample_remove(struct ib_device *device, void *cq)
{
	ib_free_cq(cq);
}

static struct ib_client sample_client = {
	.name = KBUILD_MODNAME,
	.add = sample_add,
	.remove = sample_remove,
};

static int __init sample_init(void)
{
	return ib_register_client(&sample_client);
}
module_init(sample_init);

static void __exit sample_exit(void)
{
	ib_unregister_client(&sample_client);
}
module_exit(sample_exit);

MODULE_DESCRIPTION("An example of mlxrs_resize_cq()");
MODULE_LICENSE("GPL");
