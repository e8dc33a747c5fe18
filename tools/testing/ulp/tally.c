// SPDX-License-Identifier: GPL-2.0
/* Counts the completions of a link that are lost, repeated, reordered or corrupt. */

#include "ulp.h"

static void observe(struct ulp_tally *tally, struct ulp_sequence *sequence, u32 number)
{
	u32 age = sequence->next - 1 - number;

	if (number >= sequence->next) {
		for (; sequence->next < number; sequence->next++, tally->skipped++)
			sequence->missing = sequence->missing << 1 | 1;
		sequence->missing <<= 1;
		sequence->next++;
	} else if (age < BITS_PER_TYPE(u64) && (sequence->missing & BIT_ULL(age))) {
		sequence->missing &= ~BIT_ULL(age);
		tally->reordered++;
	} else {
		tally->repeated++;
	}
}

void ulp_tally_add(struct ulp_tally *tally, const struct ulp_link *link, const struct ib_wc *wc)
{
	u64 number = wc->wr_id & ~ULP_RECEIVE;

	tally->completions++;
	if (wc->status != IB_WC_SUCCESS || number >= READ_ONCE(link->produced)) {
		tally->corrupt++;
	} else if (wc->wr_id & ULP_RECEIVE) {
		observe(tally, &tally->receives, number);
		tally->corrupt += !ulp_is_message(wc, number);
	} else {
		observe(tally, &tally->sends, number);
		tally->corrupt += wc->opcode != IB_WC_SEND;
	}
}

/* Tells whether the last message has completed at both ends. */
bool ulp_tally_complete(const struct ulp_tally *tally, const struct ulp_link *link)
{
	return min(tally->sends.next, tally->receives.next) == link->produced;
}

/* Writes the counts to the report, and fails unless all went right. */
int ulp_tally_report(struct ulp_test *t, const struct ulp_tally *tally, const struct ulp_link *link)
{
	u32 lost = tally->skipped - tally->reordered +
		   2 * link->produced - tally->sends.next - tally->receives.next;

	ulp_count(t, "completions", tally->completions);
	ulp_count(t, "lost", lost);
	ulp_count(t, "repeated", tally->repeated);
	ulp_count(t, "reordered", tally->reordered);
	ulp_count(t, "corrupt", tally->corrupt);
	ULP_CHECK(t, !lost && !tally->repeated && !tally->reordered && !tally->corrupt,
		  "completions went wrong");
	return 0;
}

/* Shows that observe() tells the kinds of fault apart. */
static int sequence_accounting(struct ulp_test *t)
{
	static const u32 arrivals[] = { 0, 2, 2, 5, 1, 1, 0, 6 };
	struct ulp_tally tally = {};

	for (int i = 0; i < ARRAY_SIZE(arrivals); i++)
		observe(&tally, &tally.sends, arrivals[i]);
	ULP_EXPECT(t, tally.sends.next, 7);
	ULP_EXPECT(t, tally.skipped - tally.reordered, 2);
	ULP_EXPECT(t, tally.reordered, 1);
	ULP_EXPECT(t, tally.repeated, 3);
	return 0;
}

const struct ulp_case ulp_tally_cases[] = {
	ULP_CASE(sequence_accounting),
	{}
};
