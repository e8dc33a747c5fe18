// SPDX-License-Identifier: GPL-2.0
/*
 * A client that, while arrival/watch is set, holds a device's registration up
 * until port 1 is active. It counts the events that come meanwhile in
 * arrival/early, and those that come afterwards in arrival/late.
 */

#include <linux/debugfs.h>

#include "ulp.h"

static bool is_watching, has_arrived;
static atomic_t early, late;
static struct ib_event_handler handler;

static void count(struct ib_event_handler *unused, struct ib_event *event)
{
	atomic_inc(READ_ONCE(has_arrived) ? &late : &early);
}

static bool is_active(struct ib_device *dev)
{
	struct ib_port_attr attr;

	return !ib_query_port(dev, ULP_PORT, &attr) && attr.state == IB_PORT_ACTIVE;
}

void ulp_arrive(struct ib_device *dev)
{
	if (!xchg(&is_watching, false))
		return;
	has_arrived = false;
	atomic_set(&early, 0);
	atomic_set(&late, 0);
	INIT_IB_EVENT_HANDLER(&handler, dev, count);
	ib_register_event_handler(&handler);
	WARN_ON(!ulp_await(is_active(dev)));
	/* ib_core hands events on from a workqueue. */
	msleep(500);
	WRITE_ONCE(has_arrived, true);
}

void ulp_depart(struct ib_device *dev)
{
	if (handler.device != dev)
		return;
	ib_unregister_event_handler(&handler);
	handler.device = NULL;
}

void ulp_add_arrival(struct dentry *root)
{
	struct dentry *dir = debugfs_create_dir("arrival", root);

	debugfs_create_bool("watch", 0600, dir, &is_watching);
	debugfs_create_atomic_t("early", 0400, dir, &early);
	debugfs_create_atomic_t("late", 0400, dir, &late);
}
