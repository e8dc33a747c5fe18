/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Headers that the kernel's own bindings leave out.
 *
 * Sorted alphabetically.
 */

#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>

/* Defined in Rust, by the rdma crate. */
int rust_rdma_resize_kernel_cq(struct ib_cq *cq, unsigned int cqe);
