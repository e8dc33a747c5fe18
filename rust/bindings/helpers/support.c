// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>

bool rust_helper_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}
