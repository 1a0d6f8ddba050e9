// Runs a page through a translator, and checks what comes out: every packet is well-formed, and
// every record is either in a packet or counted as lost.
#pragma once

#include "ftrace/translate/translator.h"

struct translation {
	struct packet_sink sink;
	struct translator *translator;
	struct page_layout layout;
	uint8_t rounds;	  // how often the page is handed in
	uint8_t refusals; // bit N: the sink refuses packet N
	uint64_t events;  // in the packets that the sink took
	bool wants_metadata;
	enum event_encoding encoding;
};

// Takes 3 bytes off `options`: flags, rounds and refusals. The struct must not move until
// translation_deinit.
void translation_init(struct translation *translation, struct span *options,
		      struct page_layout layout, const struct kallsyms *symbols);
void translation_deinit(struct translation *translation);

bool translation_add_event(struct translation *translation, const struct event_format *format);

// PAGE_SLACK readable bytes must follow the page. Returns true if an event was written.
bool translation_run(struct translation *translation, const uint8_t *page);
