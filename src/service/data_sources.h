// The data sources that producers have registered. A producer_link owns its own.
#pragma once

#include "service/model.h"

// Both copy a DataSourceDescriptor, or refuse it with a reason for the producer. Registering also
// sets the data source up in the sessions that want it. Updating replaces the descriptor that has
// the same name and id.
int data_sources_register(struct producer_link *producer, struct span descriptor,
			  struct failure *err);
int data_sources_update(struct producer_link *producer, struct span descriptor,
			struct failure *err);
// Removes the producer's data sources of that name, or all if it is NULL, with their instances.
void data_sources_unregister(struct producer_link *producer, const char *name);
