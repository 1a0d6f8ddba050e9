// The data source android.log: the entries that logcat shows, from logd's socket.
#pragma once

#include "producer/source.h"

extern const struct source_type android_log_source;
