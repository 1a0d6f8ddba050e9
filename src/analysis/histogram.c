#include "analysis/histogram.h"

#include "base/macros.h"

// A bucket's number is made of a value's top 8 bits, and of how far they were shifted down:
//
//   values         shift   buckets      width
//     0 ...  255   0         0 ... 255  1
//   256 ...  511   1       256 ... 383  2
//   512 ... 1023   2       384 ... 511  4, and so on
enum {
	KEPT_BITS = 8,
	HALF = 1 << (KEPT_BITS - 1)
};

static uint64_t bucket_of(uint64_t value)
{
	int shift = MAX(64 - __builtin_clzll(value | 1) - KEPT_BITS, 0);
	return (uint64_t)shift * HALF + (value >> shift);
}

static uint64_t middle_of(uint64_t bucket)
{
	uint64_t shift = bucket / HALF ? bucket / HALF - 1 : 0;
	return ((bucket - shift * HALF) << shift) + (UINT64_C(1) << shift) / 2;
}

void histogram_deinit(struct histogram *histogram)
{
	map_deinit(&histogram->buckets);
}

void histogram_add(struct histogram *histogram, uint64_t value)
{
	if (!histogram->count || value < histogram->min)
		histogram->min = value;
	histogram->count++;
	histogram->max = MAX(histogram->max, value);
	histogram->total += value;
	uint64_t bucket = bucket_of(value);
	map_set(&histogram->buckets, bucket, map_get(&histogram->buckets, bucket) + 1);
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
	uint64_t rank = (histogram->count * percent + 99) / 100, seen = 0;
	if (rank <= 1)
		return histogram->min;
	if (rank == histogram->count)
		return histogram->max;
	uint64_t bucket = bucket_of(histogram->min);
	while ((seen += map_get(&histogram->buckets, bucket)) < rank)
		bucket++;
	return MIN(MAX(middle_of(bucket), histogram->min), histogram->max);
}
