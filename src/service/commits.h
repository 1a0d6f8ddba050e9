// Copies producers' chunks into the buffers that they may write to. A chunk or a patch that names
// any other buffer, or is malformed, is dropped and counted.
#pragma once

#include "service/model.h"

// Applies the chunks and the patches of a CommitDataRequest.
void commits_apply(struct producer_link *producer, struct span request);

// Scraping copies the chunks in shared memory that have not been committed. The first scrapes, for
// one session, the producers that have asked for that. The second is for a producer that has gone,
// whether it asked or not.
void commits_scrape_session(struct session *session);
void commits_scrape_producer(struct producer_link *producer);

// The buffer of that id, or NULL if the producer may not write to it.
struct session_buffer *commits_find_buffer(const struct producer_link *producer, uint64_t id);
