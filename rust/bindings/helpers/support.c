// SPDX-License-Identifier: GPL-2.0

#include <linux/cache.h>
#include <linux/device.h>
#include <linux/processor.h>
#include <linux/spinlock.h>

bool rust_helper_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}

unsigned int rust_helper_cpu_cache_line_size(void)
{
	return cache_line_size();
}

unsigned long rust_helper_spin_lock_saving_irq(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

void rust_helper_spin_unlock_restoring_irq(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}
