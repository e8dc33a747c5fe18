// SPDX-License-Identifier: GPL-2.0

#include <linux/cache.h>
#include <linux/device.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/processor.h>
#include <linux/spinlock.h>

bool rust_helper_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}

/* The handler's type is spelt out, so that it has the enum of these bindings. */
int rust_helper_request_irq_typed(unsigned int irq, enum irqreturn (*handler)(int, void *),
				  unsigned long flags, const char *name, void *cookie)
{
	return request_irq(irq, handler, flags, name, cookie);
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

void rust_helper_iowrite64_copy(void __iomem *to, const void *from, size_t count)
{
	__iowrite64_copy(to, from, count);
}

/* lockdep needs a static key for an attribute that is not static itself. */
int rust_helper_device_create_dynamic_file(struct device *dev, struct device_attribute *attr)
{
	sysfs_attr_init(&attr->attr);
	return device_create_file(dev, attr);
}
