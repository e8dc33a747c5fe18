// SPDX-License-Identifier: GPL-2.0
/*
 * Growth of a shared receive queue.
 *
 * Receive n has a place of its own in the buffer, and must get message n. Two
 * links take turns, and the second one's completions are polled first, so slots
 * are freed out of order.
 */

#include "ulp.h"

#define FIRST_SIZE	7
#define BURST		16
#define LENGTH		6
/* A prime, so that a place never gets the same message twice running. */
#define SOURCES		1021
#define PLACES		2048

struct queue {
	struct ib_srq *srq;
	struct ulp_link links[2];
	u32 posted, sent;
};

/* ulp_holds() wants a zero on each side. */
static u32 place(u32 number)
{
	return SZ_8K + number % PLACES * (LENGTH + 2);
}

static int queue_create(struct ulp_test *t, struct queue *q)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = BURST, .max_send_sge = 1 },
		.qp_type = IB_QPT_RC,
	};

	*q = (struct queue){};
	ULP_TRY(t, ulp_create_srq(t, FIRST_SIZE, &q->srq));
	attr.srq = q->srq;
	for (int i = 0; i < ARRAY_SIZE(q->links); i++) {
		ULP_TRY(t, ulp_create_cq(t, BURST, NULL, &attr.send_cq));
		ULP_TRY(t, ulp_create_cq(t, BURST, NULL, &attr.recv_cq));
		ULP_TRY(t, ulp_link_with(t, &q->links[i], &attr));
	}
	return 0;
}

static int open_with_sources(struct ulp_test *t)
{
	ULP_TRY(t, ulp_open(t, 0));
	ulp_fill(t, 0, SOURCES + LENGTH, 0);
	return 0;
}

static u32 outstanding(const struct queue *q)
{
	return q->posted - q->sent;
}

/* Posts receives until one is refused for lack of room. */
static int top_up(struct ulp_test *t, struct queue *q)
{
	for (;; q->posted++) {
		struct ib_sge target = ulp_sge(t, place(q->posted), LENGTH);
		struct ib_recv_wr wr = { .wr_id = q->posted, .sg_list = &target, .num_sge = 1 };
		int ret = ib_post_srq_recv(q->srq, &wr, NULL);

		if (ret) {
			ULP_EXPECT(t, ret, -ENOMEM);
			return 0;
		}
		ULP_CHECK(t, outstanding(q) < t->dev->attrs.max_srq_wr, "the SRQ never fills");
	}
}

static int send_messages(struct ulp_test *t, struct ulp_link *link, u32 first, u32 count)
{
	struct ib_wc wc;

	for (u32 n = first; n < first + count; n++) {
		struct ib_sge source = ulp_sge(t, n % SOURCES, LENGTH);
		struct ib_send_wr wr = {
			.wr_id = n,
			.sg_list = &source,
			.num_sge = 1,
			.opcode = IB_WR_SEND,
		};

		ULP_TRY(t, ib_post_send(link->requester, &wr, NULL));
	}
	for (u32 n = first; n < first + count; n++)
		ULP_TRY(t, ulp_expect_wc(t, link->send_cq, n, IB_WC_SEND, &wc));
	return 0;
}

static int expect_messages(struct ulp_test *t, struct ulp_link *link, u32 first, u32 count)
{
	struct ib_wc wc;

	for (u32 n = first; n < first + count; n++) {
		ULP_TRY(t, ulp_expect_wc(t, link->recv_cq, n, IB_WC_RECV, &wc));
		ULP_CHECK(t, wc.byte_len == LENGTH && ulp_holds(t, place(n), LENGTH, n % SOURCES),
			  "receive %u has the wrong data", n);
	}
	return ulp_expect_empty(t, link->recv_cq);
}

/* Consumes the next @count receives, and checks each. */
static int deliver(struct ulp_test *t, struct queue *q, u32 count)
{
	while (count) {
		u32 step = min(count, 2 * BURST), half = step / 2;

		ULP_TRY(t, send_messages(t, &q->links[0], q->sent, half));
		ULP_TRY(t, send_messages(t, &q->links[1], q->sent + half, step - half));
		ULP_TRY(t, expect_messages(t, &q->links[1], q->sent + half, step - half));
		ULP_TRY(t, expect_messages(t, &q->links[0], q->sent, half));
		q->sent += step;
		count -= step;
	}
	return 0;
}

static int grow(struct queue *q, u32 max_wr)
{
	struct ib_srq_attr attr = { .max_wr = max_wr };

	return ib_modify_srq(q->srq, &attr, IB_SRQ_MAX_WR);
}

static int expect_reported(struct ulp_test *t, struct queue *q, u32 size, u32 limit)
{
	struct ib_srq_attr attr;

	ULP_TRY(t, ib_query_srq(q->srq, &attr));
	ULP_EXPECT(t, attr.max_wr, size);
	ULP_EXPECT(t, attr.srq_limit, limit);
	return 0;
}

/* Checks that the SRQ reports @size, takes exactly that many receives, and completes them all. */
static int expect_size(struct ulp_test *t, struct queue *q, u32 size)
{
	ULP_TRY(t, expect_reported(t, q, size, 0));
	ULP_TRY(t, top_up(t, q));
	ULP_EXPECT(t, outstanding(q), size);
	ULP_TRY(t, deliver(t, q, size));
	/* The slot that was spare comes into use now. */
	ULP_TRY(t, top_up(t, q));
	ULP_EXPECT(t, outstanding(q), size);
	return deliver(t, q, min(size, 2 * BURST));
}

static int srq_growth(struct ulp_test *t)
{
	/* Within the first page, to a few pages, to the same size, and to many pages. */
	static const u32 sizes[][2] = { { 8, 15 }, { 255, 255 }, { 255, 255 }, { 1024, 2047 } };
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, expect_size(t, &q, FIRST_SIZE));
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		ULP_TRY(t, top_up(t, &q));
		ULP_TRY(t, grow(&q, sizes[i][0]));
		ULP_CHECK(t, !expect_size(t, &q, sizes[i][1]), "after asking for %u", sizes[i][0]);
	}
	return 0;
}

static int srq_growth_to_maximum(struct ulp_test *t)
{
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, top_up(t, &q));
	ULP_TRY(t, grow(&q, t->dev->attrs.max_srq_wr));
	return expect_size(t, &q, t->dev->attrs.max_srq_wr);
}

static int expect_limit_event(struct ulp_test *t, struct queue *q, u32 size, u32 limit)
{
	ULP_TRY(t, expect_reported(t, q, size, limit));
	ULP_TRY(t, top_up(t, q));
	ULP_TRY(t, deliver(t, q, size - limit));
	msleep(100);
	ULP_EXPECT(t, READ_ONCE(t->events), 0);
	ULP_TRY(t, deliver(t, q, 1));
	ULP_CHECK(t, ulp_await(test_and_clear_bit(IB_EVENT_SRQ_LIMIT_REACHED, &t->events)),
		  "no limit event");
	return 0;
}

static int srq_growth_keeps_limit(struct ulp_test *t)
{
	struct ib_srq_attr before = { .srq_limit = 3 }, with = { .max_wr = 127, .srq_limit = 40 };
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, top_up(t, &q));
	ULP_TRY(t, ib_modify_srq(q.srq, &before, IB_SRQ_LIMIT));
	ULP_TRY(t, grow(&q, 63));
	ULP_TRY(t, expect_limit_event(t, &q, 63, before.srq_limit));

	ULP_TRY(t, top_up(t, &q));
	ULP_TRY(t, ib_modify_srq(q.srq, &with, IB_SRQ_MAX_WR | IB_SRQ_LIMIT));
	return expect_limit_event(t, &q, with.max_wr, with.srq_limit);
}

static int srq_growth_bad_size(struct ulp_test *t)
{
	const u32 sizes[] = { 0, 1, 30, t->dev->attrs.max_srq_wr + 1, 1U << 31, UINT_MAX };
	struct ib_srq_attr high_limit = { .max_wr = 63, .srq_limit = 64 };
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, grow(&q, 31));
	ULP_TRY(t, top_up(t, &q));
	for (int i = 0; i < ARRAY_SIZE(sizes); i++)
		ULP_CHECK(t, grow(&q, sizes[i]) == -EINVAL, "size %u was not invalid", sizes[i]);
	ULP_EXPECT(t, ib_modify_srq(q.srq, &high_limit, IB_SRQ_MAX_WR | IB_SRQ_LIMIT), -EINVAL);
	ULP_TRY(t, expect_size(t, &q, 31));
	ULP_TRY(t, grow(&q, 63));
	return expect_size(t, &q, 63);
}

/* For a driver that cannot or may not grow an SRQ. Reports the errno. */
static int srq_growth_unsupported(struct ulp_test *t)
{
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, top_up(t, &q));
	ulp_count(t, "errno", -grow(&q, 255));
	return expect_size(t, &q, FIRST_SIZE);
}

/* To be run while firmware refuses the first command that grows or arms an SRQ. */
static int srq_growth_refused(struct ulp_test *t)
{
	struct ib_srq_attr attr = { .max_wr = 1023, .srq_limit = 3 };
	struct queue q;

	ULP_TRY(t, open_with_sources(t));
	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, top_up(t, &q));
	ULP_EXPECT(t, ib_modify_srq(q.srq, &attr, IB_SRQ_MAX_WR | IB_SRQ_LIMIT), -EIO);
	ULP_TRY(t, expect_size(t, &q, FIRST_SIZE));
	/* To less than was refused, and to more. */
	ULP_TRY(t, grow(&q, 255));
	ULP_TRY(t, expect_size(t, &q, 255));
	ULP_TRY(t, grow(&q, 2047));
	return expect_size(t, &q, 2047);
}

#define RACED_SIZE	511
#define RACES		20

/* Doubles the SRQ again and again. Another thread may get ahead, which makes a size too small. */
static int grow_by_steps(struct ulp_test *t, void *data)
{
	struct queue *q = data;
	struct ib_srq_attr attr;

	for (u32 size = FIRST_SIZE; size <= RACED_SIZE; size = 2 * size + 1) {
		int ret = grow(q, size);

		ULP_TRY(t, ib_query_srq(q->srq, &attr));
		ULP_CHECK(t, ret ? ret == -EINVAL && attr.max_wr > size : attr.max_wr >= size,
			  "growth to %u gave %d and a size of %u", size, ret, attr.max_wr);
		usleep_range(500, 3000);
	}
	return 0;
}

static int race_once(struct ulp_test *t, struct rnd_state *random)
{
	struct queue *q = ulp_alloc(t, sizeof(*q));
	struct ulp_thread *first, *second;

	ULP_CHECK(t, q, "no memory");
	ULP_TRY(t, queue_create(t, q));
	ULP_TRY(t, top_up(t, q));
	ULP_TRY(t, ulp_spawn(t, grow_by_steps, q, &first));
	ULP_TRY(t, ulp_spawn(t, grow_by_steps, q, &second));
	while (!ulp_has_ended(first) || !ulp_has_ended(second)) {
		ULP_TRY(t, deliver(t, q, 1 + ulp_random(random, min(outstanding(q), 2 * BURST))));
		ULP_TRY(t, top_up(t, q));
	}
	ULP_TRY(t, ulp_join(t, first));
	ULP_TRY(t, ulp_join(t, second));
	return expect_size(t, q, RACED_SIZE);
}

static int srq_growth_under_traffic(struct ulp_test *t)
{
	struct rnd_state random;

	prandom_seed_state(&random, 1);
	ULP_TRY(t, open_with_sources(t));
	for (int round = 0; round < RACES; round++) {
		void *mark = ulp_mark(t);

		ULP_CHECK(t, !race_once(t, &random), "in round %d", round);
		ulp_release_to(t, mark);
	}
	return 0;
}

#ifdef CONFIG_FAULT_INJECTION
static int grow_failing(struct ulp_test *t, struct ulp_failure *failure)
{
	struct queue q;

	ULP_TRY(t, queue_create(t, &q));
	ULP_TRY(t, top_up(t, &q));
	if (ulp_failing(failure, grow(&q, 255))) {
		ULP_TRY(t, expect_size(t, &q, FIRST_SIZE));
		ULP_TRY(t, grow(&q, 255));
	}
	return expect_size(t, &q, 255);
}

static int srq_growth_without_memory(struct ulp_test *t)
{
	ULP_TRY(t, open_with_sources(t));
	return ulp_fail_each_allocation(t, grow_failing);
}
#endif

const struct ulp_case ulp_growth_cases[] = {
	ULP_CASE(srq_growth),
	ULP_CASE(srq_growth_to_maximum),
	ULP_CASE(srq_growth_keeps_limit),
	ULP_CASE(srq_growth_bad_size),
	ULP_CASE(srq_growth_unsupported),
	ULP_CASE(srq_growth_refused),
	ULP_CASE(srq_growth_under_traffic),
#ifdef CONFIG_FAULT_INJECTION
	ULP_CASE(srq_growth_without_memory),
#endif
	{}
};
