// SPDX-License-Identifier: GPL-2.0
/* A consumer that does not let go of a device that is removed, until `let_go` is read. */

#include <linux/module.h>

#include "ulp.h"

static DEFINE_MUTEX(lock);
static struct ulp_test kept = { .resources = LIST_HEAD_INIT(kept.resources) };
static DECLARE_COMPLETION(released);

static int create_one_of_each(struct ulp_test *t)
{
	struct ulp_link link;
	struct ib_srq *srq;

	ULP_TRY(t, ulp_open(t, IB_PD_UNSAFE_GLOBAL_RKEY));
	ULP_TRY(t, ulp_create_srq(t, 7, &srq));
	ULP_TRY(t, ulp_link_create(t, &link, 7, 4));
	return ulp_produce(t, &link, 2);
}

/* Its objects outlive the client's remove callback, as the pooled regions of RDS do. */
static int keep_objects(struct ulp_test *t)
{
	guard(mutex)(&lock);
	ULP_CHECK(t, !ulp_mark(&kept), "objects are being kept already");
	kept.dev = t->dev;
	kept.report = t->report;
	return create_one_of_each(&kept);
}

/* The client's remove callback waits for this case. A CQ of 1,023 entries shows that it runs. */
static int hold_up_removal(struct ulp_test *t)
{
	struct ib_cq *sign;

	reinit_completion(&released);
	ULP_TRY(t, create_one_of_each(t));
	ULP_TRY(t, ulp_create_cq(t, 1023, NULL, &sign));
	ULP_TRY(t, wait_for_completion_interruptible(&released));
	return 0;
}

void ulp_let_go(void)
{
	guard(mutex)(&lock);
	ulp_release_to(&kept, NULL);
	complete(&released);
}

static int let_go_show(struct seq_file *file, void *unused)
{
	ulp_let_go();
	return 0;
}

static int let_go_open(struct inode *inode, struct file *file)
{
	return single_open(file, let_go_show, NULL);
}

const struct file_operations ulp_let_go_fops = {
	.owner = THIS_MODULE,
	.open = let_go_open,
	.read = seq_read,
	.release = single_release,
};

const struct ulp_case ulp_holder_cases[] = {
	ULP_CASE(keep_objects),
	ULP_CASE(hold_up_removal),
	{}
};
