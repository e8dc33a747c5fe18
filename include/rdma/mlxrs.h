/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the mlxrs driver offers to upper-layer protocols beyond ib_core's verbs.
 */

#ifndef _RDMA_MLXRS_H
#define _RDMA_MLXRS_H

struct ib_cq;

/**
 * mlxrs_resize_cq() - Resize a kernel completion queue while it is in use
 * @cq: The queue. The caller keeps it alive until the call returns.
 * @cqe: The least number of completions that it is to hold.
 *
 * The queue may be polled, armed and filled throughout: no completion is lost,
 * repeated or reordered. Afterwards @cq->cqe is the new capacity, which may
 * exceed @cqe. After a refusal the queue works as before.
 *
 * Context: Process context. May sleep.
 *
 * Return:
 * * %0 - Success.
 * * %-EOPNOTSUPP - Another driver owns @cq, or the device cannot resize it.
 * * %-EINVAL - User space owns @cq, or @cqe is zero, above the device's
 *   maximum, or too few for the completions that are pending.
 * * %-EBUSY - @cq is from ib_cq_pool_get(), and its users have claimed more.
 * * %-ENOMEM - There is no memory for the new queue.
 * * Another negative errno if the device has failed.
 */
int mlxrs_resize_cq(struct ib_cq *cq, unsigned int cqe);

#endif /* _RDMA_MLXRS_H */
