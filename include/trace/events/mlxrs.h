/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM mlxrs

#if !defined(_TRACE_MLXRS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_MLXRS_H

#include <linux/device.h>
#include <linux/tracepoint.h>

/* Something that happened to an object. The words are Rust's, and have no NUL. */
DECLARE_EVENT_CLASS(mlxrs_step,
	TP_PROTO(const struct device *dev, const char *what, size_t what_len, u32 object,
		 const char *detail, size_t detail_len, u64 value),
	TP_ARGS(dev, what, what_len, object, detail, detail_len, value),

	TP_STRUCT__entry(
		__string(device, dev_name(dev))
		__string_len(what, what, what_len)
		__field(u32, object)
		__string_len(detail, detail, detail_len)
		__field(u64, value)
	),

	TP_fast_assign(
		__assign_str(device);
		__assign_str(what);
		__entry->object = object;
		__assign_str(detail);
		__entry->value = value;
	),

	TP_printk("%s %s object=%u %s=%llu", __get_str(device), __get_str(what), __entry->object,
		  __get_str(detail), __entry->value)
);

#define DEFINE_MLXRS_STEP(name)								\
DEFINE_EVENT(mlxrs_step, name,								\
	TP_PROTO(const struct device *dev, const char *what, size_t what_len, u32 object, \
		 const char *detail, size_t detail_len, u64 value),			\
	TP_ARGS(dev, what, what_len, object, detail, detail_len, value))

DEFINE_MLXRS_STEP(mlxrs_command);
DEFINE_MLXRS_STEP(mlxrs_answer);
DEFINE_MLXRS_STEP(mlxrs_event);
DEFINE_MLXRS_STEP(mlxrs_resize);

#endif

#include <trace/define_trace.h>
