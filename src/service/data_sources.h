// The data sources that producers have registered.
#pragma once

#include "service/model.h"

// Both take a DataSourceDescriptor. Adding sets the source up in the sessions that want it.
int data_sources_register(struct producer_link *producer, struct span descriptor,
			  struct failure *err);
int data_sources_update(struct producer_link *producer, struct span descriptor,
			struct failure *err);
// Every offer of that name, or all if it is NULL.
void data_sources_unregister(struct producer_link *producer, const char *name);
