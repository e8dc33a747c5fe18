// SPDX-License-Identifier: GPL-2.0
/* The kernel's verbs that create an object, when an allocation or a command fails. */

#include "ulp.h"

/* Each makes one object, and destroys it unless that failed. */
static int try_pd(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ib_pd *pd;

	if (!ulp_failing(failure, PTR_ERR_OR_ZERO(pd = ib_alloc_pd(t->dev, 0))))
		ib_dealloc_pd(pd);
	return 0;
}

static int try_cq(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ib_cq_init_attr attr = { .cqe = 200 };
	struct ib_cq *cq;

	if (!ulp_failing(failure, PTR_ERR_OR_ZERO(cq = ib_create_cq(t->dev, NULL, NULL, NULL, &attr))))
		ib_destroy_cq(cq);
	return 0;
}

static int try_srq(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ib_srq_init_attr attr = { .attr = { .max_wr = 100, .max_sge = 2 } };
	struct ib_srq *srq;

	if (!ulp_failing(failure, PTR_ERR_OR_ZERO(srq = ib_create_srq(t->pd, &attr))))
		ib_destroy_srq(srq);
	return 0;
}

/* The queues of the link beside it must come to no harm. */
static int try_qp(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ib_qp_init_attr attr = { .cap = { 32, 32, 1, 1 }, .qp_type = IB_QPT_RC };
	struct ulp_link link;
	struct ib_qp *qp;

	ULP_TRY(t, ulp_link_create(t, &link, 7, 8));
	attr.send_cq = link.send_cq;
	attr.recv_cq = link.recv_cq;
	if (!ulp_failing(failure, PTR_ERR_OR_ZERO(qp = ib_create_qp(t->pd, &attr))))
		ULP_TRY(t, ib_destroy_qp(qp));
	return ulp_advance(t, &link, 3);
}

static int try_mr(struct ulp_test *t, struct ulp_failure *failure)
{
	struct ib_mr *mr;

	if (!ulp_failing(failure, PTR_ERR_OR_ZERO(mr = ib_alloc_mr(t->pd, IB_MR_TYPE_MEM_REG, 16))))
		ULP_TRY(t, ib_dereg_mr(mr));
	return 0;
}

static int for_each_verb(struct ulp_test *t, int (*run)(struct ulp_test *t, ulp_attempt attempt))
{
	ULP_TRY(t, ulp_open(t, 0));
	ULP_TRY(t, run(t, try_cq));
	ULP_TRY(t, run(t, try_srq));
	ULP_TRY(t, run(t, try_qp));
	if (t->dev->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS)
		ULP_TRY(t, run(t, try_mr));
	return run(t, try_pd);
}

#ifdef CONFIG_FAULT_INJECTION
static int verbs_without_memory(struct ulp_test *t)
{
	return for_each_verb(t, ulp_fail_each_allocation);
}
#endif

/*
 * Firmware refuses one command, at any point: so the case may fail, if only for that reason. What
 * it has made by then is released as usual.
 */
static int once(struct ulp_test *t, ulp_attempt attempt)
{
	struct ulp_failure failure = {};

	ULP_TRY(t, attempt(t, &failure));
	ULP_TRY(t, failure.result);
	return 0;
}

static int verbs_refused(struct ulp_test *t)
{
	return for_each_verb(t, once);
}

const struct ulp_case ulp_failing_cases[] = {
#ifdef CONFIG_FAULT_INJECTION
	ULP_CASE(verbs_without_memory),
#endif
	ULP_CASE(verbs_refused),
	{}
};
