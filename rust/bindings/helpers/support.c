// SPDX-License-Identifier: GPL-2.0

#include <linux/cache.h>
#include <linux/device.h>
#include <linux/processor.h>

bool rust_helper_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}

unsigned int rust_helper_cpu_cache_line_size(void)
{
	return cache_line_size();
}
