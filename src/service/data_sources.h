// The data sources that producers have registered.
#pragma once

#include "service/model.h"

// Both take a DataSourceDescriptor. Adding sets the source up in the sessions that want it.
int offers_add(struct producer_link *producer, struct span descriptor, struct failure *err);
int offers_update(struct producer_link *producer, struct span descriptor, struct failure *err);
// Every offer of that name, or all if it is NULL.
void offers_remove(struct producer_link *producer, const char *name);
