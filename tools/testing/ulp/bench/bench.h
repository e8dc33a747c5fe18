/* SPDX-License-Identifier: GPL-2.0 */
#ifndef MLXRS_BENCH_H
#define MLXRS_BENCH_H

#include <linux/timex.h>

#include "../ulp.h"

/* Odd, so that the median is one of them. */
#define BENCH_SAMPLES 33

/* What the emulator counts follows the instructions, in its own order. */
enum bench_unit {
	BENCH_INSTRUCTIONS,
	BENCH_COMMANDS,
	BENCH_DOORBELLS,
	BENCH_READS,
	BENCH_UNITS
};

struct bench_cost {
	u64 of[BENCH_UNITS];
};

/* The costs of one kind of span. */
struct bench_series {
	struct bench_cost samples[BENCH_SAMPLES];
};

/* meter.c */
extern u64 bench_spins;
extern const struct file_operations bench_meter_fops;
extern const struct file_operations bench_memory_fops;

void bench_add_activity(struct device *function, struct bench_cost *cost, int sign);
int bench_spin(struct ulp_test *t);
u64 bench_kernel_memory(void);
void bench_report(struct ulp_test *t, const char *name, const struct bench_series *series,
		  u32 operations);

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

/*
 * Adds what @call costs to @cost, and returns its value. Reading the emulator's
 * counts also waits until it has acted on every doorbell so far.
 */
#define bench_span(t, cost, call)						\
({										\
	u64 __before, __start, __end;						\
	long __result;								\
										\
	bench_add_activity((t)->function, cost, -1);				\
	__before = bench_clock();						\
	barrier();								\
	__start = bench_clock();						\
	barrier();								\
	__result = (long)(call);						\
	barrier();								\
	__end = bench_clock();							\
	(cost)->of[BENCH_INSTRUCTIONS] += __end - __start - (__start - __before); \
	bench_add_activity((t)->function, cost, 1);				\
	__result;								\
})

extern const struct ulp_case bench_post_cases[];
extern const struct ulp_case bench_poll_cases[];
extern const struct ulp_case bench_cq_cases[];
extern const struct ulp_case bench_ethernet_cases[];

#endif
