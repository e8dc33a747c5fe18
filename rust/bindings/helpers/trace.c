// SPDX-License-Identifier: GPL-2.0

#include <trace/events/mlxrs.h>

#define TRACE_HELPERS(name)							\
bool rust_helper_trace_##name##_enabled(void)					\
{										\
	return trace_##name##_enabled();					\
}										\
										\
void rust_helper_trace_##name(const struct device *dev, const char *what,	\
			      size_t what_len, u32 object, const char *detail,	\
			      size_t detail_len, u64 value)			\
{										\
	trace_##name(dev, what, what_len, object, detail, detail_len, value);	\
}

TRACE_HELPERS(mlxrs_command)
TRACE_HELPERS(mlxrs_answer)
TRACE_HELPERS(mlxrs_event)
TRACE_HELPERS(mlxrs_resize)
