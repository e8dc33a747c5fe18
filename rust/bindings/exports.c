// SPDX-License-Identifier: GPL-2.0
/*
 * Rust cannot export a symbol from a module, or give it a version.
 */

#include <linux/export.h>
#include <linux/kernel.h>
#include <linux/module.h>
#include <rdma/mlxrs.h>

#include "bindings_helper.h"

MODULE_VERSION("0.2.0");

int mlxrs_resize_cq(struct ib_cq *cq, unsigned int cqe)
{
	might_sleep();

	return rust_rdma_resize_kernel_cq(cq, cqe);
}
EXPORT_SYMBOL_GPL(mlxrs_resize_cq);
