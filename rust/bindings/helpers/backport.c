// SPDX-License-Identifier: GPL-2.0
/* For ../backport. The prefix keeps these apart from a newer kernel's own. */

#include <linux/spinlock.h>
#include <asm/barrier.h>

void rust_helper_backport_mb(void)
{
	mb();
}

void rust_helper_backport_rmb(void)
{
	rmb();
}

void rust_helper_backport_wmb(void)
{
	wmb();
}

void rust_helper_backport_dma_mb(void)
{
	dma_mb();
}

void rust_helper_backport_dma_rmb(void)
{
	dma_rmb();
}

void rust_helper_backport_dma_wmb(void)
{
	dma_wmb();
}

bool rust_helper_backport_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags)
{
	return spin_trylock_irqsave(lock, *flags);
}
