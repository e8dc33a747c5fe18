/* SPDX-License-Identifier: GPL-2.0 */
#ifndef MLXRS_TEST_ULP_H
#define MLXRS_TEST_ULP_H

#include <linux/delay.h>
#include <linux/prandom.h>
#include <linux/seq_file.h>
#include <rdma/ib_verbs.h>
#include <rdma/mlxrs.h>

#define ULP_PORT	1
#define ULP_MAX_SGE	4
#define ULP_BUF_SIZE	SZ_32K
/* How long to wait for what must happen. A guest may be emulated on a busy host. */
#define ULP_PATIENCE	(20 * HZ)

/* One run of one case. */
struct ulp_test {
	/* NULL in a case for network interfaces. */
	struct ib_device *dev;
	/* The adapter's PCI function. */
	struct device *function;
	struct seq_file *report;
	/* NULL unless mlxrs is loaded: the other cases run on any driver. */
	typeof(mlxrs_resize_cq) *resize_cq;
	/* What the case has created, newest first. Released when it returns. */
	struct list_head resources;
	/* A bit for each kind of asynchronous event that its queues have had. */
	unsigned long events;
	/* For the case to hand to ulp_create_cq(). */
	struct completion completed;

	/* Set by ulp_open(). */
	struct ib_pd *pd;
	u8 *buf;
	u64 dma;
	u32 lid;
	/* Only on an Ethernet port: its first GID, and the MAC of that. */
	union ib_gid gid;
	u8 mac[ETH_ALEN];
};

/* Only the thread that @t belongs to may use these, since they write its report. */
#define ULP_CHECK(t, condition, fmt, ...)					\
do {										\
	if (!(condition)) {							\
		seq_printf((t)->report, "error: %s:%d: " fmt "\n", __func__,	\
			   __LINE__, ##__VA_ARGS__);				\
		return -EPROTO;							\
	}									\
} while (0)

#define ULP_EXPECT(t, call, wanted)						\
do {										\
	long __got = (call), __wanted = (wanted);				\
										\
	ULP_CHECK(t, __got == __wanted, "%s is %ld, not %ld", #call, __got,	\
		  __wanted);							\
} while (0)

#define ULP_TRY(t, call) ULP_EXPECT(t, call, 0)

/* Sleeps until @condition holds or patience runs out, and tells which. */
#define ulp_await(condition)							\
({										\
	unsigned long __deadline = jiffies + ULP_PATIENCE;			\
	bool __met;								\
										\
	while (!(__met = (condition)) && time_before(jiffies, __deadline))	\
		usleep_range(100, 200);						\
	__met;									\
})

static inline void ulp_count(struct ulp_test *t, const char *name, u64 count)
{
	seq_printf(t->report, "%s %llu\n", name, count);
}

static inline u32 ulp_random(struct rnd_state *random, u32 limit)
{
	return prandom_u32_state(random) % limit;
}

/* arrival.c */
void ulp_arrive(struct ib_device *dev);
void ulp_depart(struct ib_device *dev);
void ulp_add_arrival(struct dentry *root);

/* fixture.c */
int ulp_defer(struct ulp_test *t, void (*release)(void *), void *object);
void *ulp_mark(struct ulp_test *t);
void ulp_release_to(struct ulp_test *t, void *mark);
void *ulp_alloc(struct ulp_test *t, size_t size);
int ulp_open(struct ulp_test *t, unsigned int pd_flags);
struct ib_sge ulp_sge(struct ulp_test *t, u32 offset, u32 length);
void ulp_fill(struct ulp_test *t, u32 offset, u32 length, u32 first);
bool ulp_holds(struct ulp_test *t, u32 offset, u32 length, u32 first);
int ulp_create_cq(struct ulp_test *t, u32 cqe, struct completion *event, struct ib_cq **cq);
void ulp_note_event(struct ib_event *event, void *test);
int ulp_create_qp(struct ulp_test *t, struct ib_qp_init_attr *attr, struct ib_qp **qp);
int ulp_create_srq(struct ulp_test *t, u32 max_wr, struct ib_srq **srq);
struct rdma_ah_attr ulp_own_address(struct ulp_test *t);
int ulp_expect_wc(struct ulp_test *t, struct ib_cq *cq, u64 wr_id, enum ib_wc_opcode opcode,
		  struct ib_wc *wc);
int ulp_expect_empty(struct ulp_test *t, struct ib_cq *cq);

/*
 * link.c: two connected QPs on one port, carrying numbered messages.
 *
 * ulp_produce() waits on @send_cq, so it leaves an exact number of completions
 * on @recv_cq without polling it.
 */
struct ulp_link {
	struct ib_qp *requester;
	struct ib_qp *responder;
	struct ib_cq *send_cq;
	struct ib_cq *recv_cq;
	struct ib_qp_cap cap;
	u32 produced;
	u32 consumed;
};

/* Marks the wr_id of a numbered receive. */
#define ULP_RECEIVE BIT_ULL(63)

int ulp_link_connect(struct ulp_test *t, struct ulp_link *link);
int ulp_link_with(struct ulp_test *t, struct ulp_link *link, const struct ib_qp_init_attr *attr);
int ulp_link_on(struct ulp_test *t, struct ulp_link *link, struct ib_cq *send_cq,
		struct ib_cq *recv_cq, u32 depth);
int ulp_link_create(struct ulp_test *t, struct ulp_link *link, u32 cqe, u32 depth);
int ulp_post_message(struct ulp_test *t, struct ulp_link *link);
bool ulp_is_message(const struct ib_wc *wc, u32 number);
int ulp_produce(struct ulp_test *t, struct ulp_link *link, u32 count);
int ulp_consume(struct ulp_test *t, struct ulp_link *link, u32 count);
int ulp_drain(struct ulp_test *t, struct ulp_link *link);
int ulp_advance(struct ulp_test *t, struct ulp_link *link, u32 count);
int ulp_exercise(struct ulp_test *t, struct ulp_link *link);

/* tally.c: one kind of completion, whose wr_ids should count up from 0. */
struct ulp_sequence {
	u32 next;
	/* Bit n is set if number next - 1 - n has not arrived. */
	u64 missing;
};

struct ulp_tally {
	struct ulp_sequence sends, receives;
	u32 completions, skipped, repeated, reordered, corrupt;
};

void ulp_tally_add(struct ulp_tally *tally, const struct ulp_link *link, const struct ib_wc *wc);
bool ulp_tally_complete(const struct ulp_tally *tally, const struct ulp_link *link);
int ulp_tally_report(struct ulp_test *t, const struct ulp_tally *tally, const struct ulp_link *link);

/* thread.c */
struct ulp_thread;

int ulp_spawn(struct ulp_test *t, int (*run)(struct ulp_test *t, void *data), void *data,
	      struct ulp_thread **spawned);
bool ulp_has_ended(struct ulp_thread *thread);
int ulp_join(struct ulp_test *t, struct ulp_thread *thread);

/* fragment.c */
extern const struct file_operations ulp_fragment_fops;
void ulp_add_neighbour(struct dentry *root);

/* refusal.c: one attempt at a call, in which allocation number @nth fails. */
struct ulp_failure {
	unsigned int nth;
	/* The call made that many allocations. */
	bool injected;
	int result;
};

#ifdef CONFIG_FAULT_INJECTION
#define ulp_failing(failure, call)						\
({										\
	WRITE_ONCE(current->fail_nth, (failure)->nth);				\
	(failure)->result = (call);						\
	(failure)->injected = !xchg(&current->fail_nth, 0);			\
	(failure)->result;							\
})
#else
#define ulp_failing(failure, call) ((failure)->result = (call))
#endif

typedef int (*ulp_attempt)(struct ulp_test *t, struct ulp_failure *failure);

int ulp_fail_each_allocation(struct ulp_test *t, ulp_attempt attempt);

/* control.c */
int ulp_move(struct ib_qp *qp, enum ib_qp_state state);

/* datapath.c */
int ulp_write_with_immediate(struct ulp_test *t, struct ulp_link *link);

/* datagram.c */
int ulp_create_ud_qp(struct ulp_test *t, u32 flags, struct ib_qp **qp);
int ulp_datagram_to(struct ulp_test *t, struct ib_qp *qp, struct ib_ud_wr *send);

/* holder.c */
extern const struct file_operations ulp_let_go_fops;
void ulp_let_go(void);

/* resize.c */
int ulp_resize(struct ulp_test *t, struct ib_cq *cq, u32 cqe);

/* Each file's cases, ending with an empty entry. */
struct ulp_case {
	const char *name;
	int (*run)(struct ulp_test *t);
	bool needs_mlxrs;
};

#define ULP_CASE(function)		{ #function, function, false }
#define ULP_RESIZE_CASE(function)	{ #function, function, true }

extern const struct ulp_case ulp_datapath_cases[];
extern const struct ulp_case ulp_datagram_cases[];
extern const struct ulp_case ulp_control_cases[];
extern const struct ulp_case ulp_optional_cases[];
extern const struct ulp_case ulp_resize_cases[];
extern const struct ulp_case ulp_refusal_cases[];
extern const struct ulp_case ulp_race_cases[];
extern const struct ulp_case ulp_tally_cases[];
extern const struct ulp_case ulp_growth_cases[];
extern const struct ulp_case ulp_soak_cases[];
extern const struct ulp_case ulp_failure_cases[];
extern const struct ulp_case ulp_failing_cases[];
extern const struct ulp_case ulp_teardown_cases[];
extern const struct ulp_case ulp_unusual_cases[];
extern const struct ulp_case ulp_holder_cases[];

#endif
