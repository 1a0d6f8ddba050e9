// Prints each call's arguments and result as a line of JSON.
#include <stdio.h>

enum kind {
	REFUND = -1,
	LETTER,
	PARCEL = 7
};

struct item {
	int id;
	unsigned fragile : 1, shelf : 5;
	const char *owner;
};

int sold = 40;

static inline __attribute__((always_inline)) long tax(long amount)
{
	__asm__ volatile("" : "+r"(amount));
	return amount / 4;
}

__attribute__((noinline, used)) long weigh(long grams, int copies, const char *tag, enum kind kind,
					   struct item *item)
{
	long weight = grams * copies; // LINE
	sold += tag[0] + (int)kind + item->shelf + item->owner[0];
	return weight + tax(grams);
}

int main(int count, char **words)
{
	static const char *const names[] = { "REFUND", "LETTER", "PARCEL" };
	static const enum kind kinds[] = { REFUND, LETTER, PARCEL };
	(void)words;
	for (volatile int i = 0; i < 3; i++) {
		char tag[16];
		snprintf(tag, sizeof(tag), "tag%d", i);
		struct item item = { 100 + i, 1, (unsigned)(17 + i) & 31, "ann" };
		int before = sold;
		long result = weigh(-250L * count - i, i + 2, tag, kinds[i], &item);
		printf("{\"grams\": %ld, \"copies\": %d, \"tag\": \"%s\", \"kind\": \"%s\", "
		       "\"shelf\": %d, \"owner\": \"%s\", \"sold\": %d, \"retval\": %ld}\n",
		       -250L * count - i, i + 2, tag, names[i], item.shelf, item.owner, before,
		       result);
	}
	return 3;
}
