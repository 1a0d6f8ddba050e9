#include "output/budget.h"

#include "base/clock.h"
#include "base/macros.h"

enum {
	DAY_S = 24 * 3600,
	CLOCK_IS_SET_S = 1577836800, // 2020
	// recorded_bytes runs ahead by this fraction of the day's budget. That limits both the
	// writes of the state, and what a crash costs.
	RECORDINGS_A_DAY = 64,
};

// Subtracts, but not below 0.
static uint64_t without(uint64_t all, uint64_t part)
{
	return all - MIN(all, part);
}

void budget_update(struct budget *budget)
{
	struct budget_day *day = &budget->day;
	uint64_t now_s = clock_boot_ns() / NS_PER_S, date_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
	if (budget->counted_s)
		day->age_s += now_s - budget->counted_s;
	budget->counted_s = now_s;
	if (day->age_s >= DAY_S || (day->start_s && date_s >= day->start_s + DAY_S)) {
		*day = (struct budget_day){ .number = day->number + 1 };
		budget->recorded_bytes = budget->peak_recorded_bytes = 0;
	}
	if (!day->start_s && date_s >= CLOCK_IS_SET_S)
		day->start_s = date_s - day->age_s;
}

uint64_t budget_seconds_left(const struct budget *budget)
{
	const struct budget_day *day = &budget->day;
	uint64_t by_date =
		day->start_s ? without(clock_ns(CLOCK_REALTIME) / NS_PER_S, day->start_s) : 0;
	return without(DAY_S, MAX(day->age_s, by_date));
}

void budget_restore(struct budget *budget, const struct budget_day *day)
{
	uint64_t known = MAX(budget->peak_recorded_bytes, budget->day.spent_bytes);
	if (day->number > budget->day.number ||
	    (day->number == budget->day.number && day->spent_bytes > known)) {
		budget->day = *day;
		budget->recorded_bytes = budget->peak_recorded_bytes = day->spent_bytes;
	} else if (day->number == budget->day.number) {
		budget->day.age_s = MAX(budget->day.age_s, day->age_s);
	}
}

static uint64_t crash_bytes(const struct budget *budget)
{
	return budget->flight_recorders ? budget->day_bytes * budget->crash_percent / 100 : 0;
}

static uint64_t continuous_bytes(const struct budget *budget)
{
	return budget->continuous_sessions ? (budget->day_bytes - crash_bytes(budget)) / 3 : 0;
}

static uint64_t common_bytes(const struct budget *budget)
{
	return budget->day_bytes - crash_bytes(budget) - continuous_bytes(budget);
}

static void follow_day(struct budget_share *share)
{
	if (share->day != share->budget->day.number)
		share->spent_bytes = 0;
	share->day = share->budget->day.number;
}

uint64_t budget_left(struct budget_share *share, enum urgency urgency)
{
	struct budget *budget = share->budget;
	if (!budget->day_bytes)
		return UINT64_MAX;
	budget_update(budget);
	follow_day(share);
	uint64_t own = share->is_flight_recorder
			       ? crash_bytes(budget) / MAX(budget->flight_recorders, 1)
			       : continuous_bytes(budget) / MAX(budget->continuous_sessions, 1);
	uint64_t spent = budget->day.spent_bytes;
	uint64_t left = without(common_bytes(budget), spent) +
			without(own * urgency / URGENCY_FULL, share->spent_bytes);
	return MIN(left, without(budget->day_bytes, spent));
}

bool budget_spend(struct budget_share *share, int64_t bytes)
{
	struct budget *budget = share->budget;
	uint64_t *spent = &budget->day.spent_bytes;
	follow_day(share);
	if (bytes < 0) {
		*spent = without(*spent, (uint64_t)-bytes);
		share->spent_bytes = without(share->spent_bytes, (uint64_t)-bytes);
		return false;
	}
	if (budget->day_bytes)
		share->spent_bytes +=
			without((uint64_t)bytes, without(common_bytes(budget), *spent));
	*spent += (uint64_t)bytes;
	if (!budget->day_bytes || *spent <= budget->recorded_bytes)
		return false;
	budget->recorded_bytes = *spent + budget->day_bytes / RECORDINGS_A_DAY;
	budget->peak_recorded_bytes = MAX(budget->peak_recorded_bytes, budget->recorded_bytes);
	return true;
}
