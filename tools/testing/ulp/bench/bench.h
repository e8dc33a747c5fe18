/* SPDX-License-Identifier: GPL-2.0 */
#ifndef MLXRS_BENCH_H
#define MLXRS_BENCH_H

#include <linux/timex.h>

#include "../ulp.h"

/* Odd, so that the median is one of them. */
#define BENCH_SAMPLES 33

/* The instructions, then what the emulator counts, then what the footprint plugin does. */
enum bench_unit {
	BENCH_INSTRUCTIONS,
	BENCH_COMMANDS,
	BENCH_DOORBELLS,
	BENCH_READS,
	BENCH_LINES,
	BENCH_LOCKED,
	BENCH_SHARED_LINES,
	BENCH_UNITS
};

struct bench_cost {
	u64 of[BENCH_UNITS];
};

/* The costs of one kind of span. */
struct bench_series {
	struct bench_cost samples[BENCH_SAMPLES];
};

/* The plugin's counts for one span. It must lie on the stack, which tells the plugin where that is. */
struct bench_footprint {
	u32 of[BENCH_UNITS - BENCH_LINES];
};

/* A region that is registered by a work request. */
struct bench_region {
	struct ib_reg_wr wr;
	struct scatterlist sg;
};

/* post.c */
int bench_alloc_region(struct ulp_test *t, struct bench_region *region, u32 size);
int bench_register(struct ib_qp *qp, struct bench_region *region);

/* meter.c */
extern u64 bench_spins;
extern const struct file_operations bench_meter_fops;
extern const struct file_operations bench_memory_fops;

void bench_add_activity(struct device *function, struct bench_cost *cost, int sign);
void bench_add_footprint(struct bench_cost *cost, const struct bench_footprint *footprint);
int bench_spin(struct ulp_test *t);
u64 bench_kernel_memory(void);
void bench_report_rank(struct ulp_test *t, const char *name, const struct bench_series *series,
		       u32 operations, int rank);

/* Reports the median of each unit, which leaves out the spans that met a timer's interrupt. */
static inline void bench_report(struct ulp_test *t, const char *name,
				const struct bench_series *series, u32 operations)
{
	bench_report_rank(t, name, series, operations, BENCH_SAMPLES / 2);
}

/* The instructions that have run, other than in waiting. Under icount each is a tick of the TSC. */
static __always_inline u64 bench_clock(void)
{
#ifdef CONFIG_X86
	/* bench_spin()'s loop has three. */
	return rdtsc() - 3 * READ_ONCE(bench_spins);
#else
	WARN_ONCE(1, "only an x86-64 guest counts instructions\n");
	return 0;
#endif
}

#define BENCH_START	0x6d6c7830
#define BENCH_END	0x6d6c7831

/* One instruction, which does nothing unless QEMU has the plugin in tools/testing/footprint. */
#ifdef CONFIG_X86
#define bench_mark(mark, footprint) \
	asm volatile("cmpl %1, %0" : "+m"(footprint) : "i"(mark) : "cc", "memory")
#else
#define bench_mark(mark, footprint) barrier()
#endif

/*
 * Adds what @call costs to @cost, and returns its value. Reading the emulator's
 * counts also waits until it has acted on every doorbell so far.
 */
#define bench_span(t, cost, call)						\
({										\
	struct bench_footprint __footprint = {};				\
	u64 __before, __start, __end;						\
	long __result;								\
										\
	bench_add_activity((t)->function, cost, -1);				\
	__before = bench_clock();						\
	bench_mark(0, __footprint);						\
	bench_mark(0, __footprint);						\
	__start = bench_clock();						\
	bench_mark(BENCH_START, __footprint);					\
	__result = (long)(call);						\
	bench_mark(BENCH_END, __footprint);					\
	__end = bench_clock();							\
	(cost)->of[BENCH_INSTRUCTIONS] += __end - __start - (__start - __before); \
	bench_add_footprint(cost, &__footprint);				\
	bench_add_activity((t)->function, cost, 1);				\
	__result;								\
})

extern const struct ulp_case bench_post_cases[];
extern const struct ulp_case bench_poll_cases[];
extern const struct ulp_case bench_cq_cases[];
extern const struct ulp_case bench_workload_cases[];
extern const struct ulp_case bench_ethernet_cases[];

#endif
