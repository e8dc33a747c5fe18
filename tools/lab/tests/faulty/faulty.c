// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Commits the fault that is written to /sys/module/faulty/parameters/fault,
 * to show that the debug kernel reports it and that the lab notices.
 */

#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

static void warn(void)
{
	WARN_ON(1);
}

static void oops(void)
{
	int *nowhere = NULL;

	OPTIMIZER_HIDE_VAR(nowhere);
	WRITE_ONCE(*nowhere, 0);
}

static void use_after_free(void)
{
	char *byte = kzalloc(1, GFP_KERNEL);

	if (!byte)
		return;
	kfree(byte);
	OPTIMIZER_HIDE_VAR(byte);
	READ_ONCE(*byte);
}

static void sleep_in_atomic(void)
{
	preempt_disable();
	might_sleep();
	preempt_enable();
}

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	guard(mutex)(outer);
	guard(mutex)(inner);
}

static void lock_inversion(void)
{
	static DEFINE_MUTEX(first);
	static DEFINE_MUTEX(second);

	lock_both(&first, &second);
	lock_both(&second, &first);
}

static void unmap_wrong_size(void)
{
	struct pci_dev *pdev = pci_get_device(PCI_ANY_ID, PCI_ANY_ID, NULL);
	void *buffer __free(kfree) = kzalloc(128, GFP_KERNEL);
	dma_addr_t address;

	if (pdev && buffer) {
		address = dma_map_single(&pdev->dev, buffer, 128, DMA_TO_DEVICE);
		if (!dma_mapping_error(&pdev->dev, address))
			dma_unmap_single(&pdev->dev, address, 64, DMA_TO_DEVICE);
	}
	pci_dev_put(pdev);
}

/* Several, since a stale pointer on a stack may hide one from kmemleak. */
static void leak(void)
{
	for (int i = 0; i < 16; i++) {
		void *lost = kzalloc(1234, GFP_KERNEL);

		OPTIMIZER_HIDE_VAR(lost);
	}
}

static const struct {
	const char *name;
	void (*commit)(void);
} faults[] = {
	{ "warn", warn },
	{ "oops", oops },
	{ "use-after-free", use_after_free },
	{ "sleep-in-atomic", sleep_in_atomic },
	{ "lock-inversion", lock_inversion },
	{ "unmap-wrong-size", unmap_wrong_size },
	{ "leak", leak },
};

static int commit_fault(const char *name, const struct kernel_param *param)
{
	for (int i = 0; i < ARRAY_SIZE(faults); i++) {
		if (sysfs_streq(name, faults[i].name)) {
			faults[i].commit();
			return 0;
		}
	}
	return -EINVAL;
}
module_param_call(fault, commit_fault, NULL, NULL, 0200);

MODULE_DESCRIPTION("Deliberate faults, for testing the lab");
MODULE_LICENSE("Dual MIT/GPL");
