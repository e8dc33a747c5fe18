// SPDX-License-Identifier: GPL-2.0
/*
 * A file that keeps memory fragmented while it is open: it holds one page of
 * every free block of four.
 */

#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "ulp.h"

#define BLOCK_ORDER 2

static int fragment_open(struct inode *inode, struct file *file)
{
	struct list_head *held = kmalloc_obj(*held);
	struct page *page;

	if (!held)
		return -ENOMEM;
	INIT_LIST_HEAD(held);
	while ((page = alloc_pages(GFP_NOWAIT | __GFP_NOMEMALLOC, BLOCK_ORDER))) {
		split_page(page, BLOCK_ORDER);
		list_add(&page->lru, held);
		for (int i = 1; i < 1 << BLOCK_ORDER; i++)
			__free_page(page + i);
		cond_resched();
	}
	file->private_data = held;
	return 0;
}

static int fragment_release(struct inode *inode, struct file *file)
{
	struct list_head *held = file->private_data;
	struct page *page, *next;

	list_for_each_entry_safe(page, next, held, lru) {
		list_del(&page->lru);
		__free_page(page);
	}
	kfree(held);
	return 0;
}

const struct file_operations ulp_fragment_fops = {
	.owner = THIS_MODULE,
	.open = fragment_open,
	.release = fragment_release,
};
