// SPDX-License-Identifier: GPL-2.0

#include <linux/cache.h>
#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/processor.h>
#include <linux/spinlock.h>

bool rust_helper_device_has_driver_override(struct device *dev)
{
	return device_has_driver_override(dev);
}

/* The handler's type is spelt out, so that it has the enum of these bindings. */
int rust_helper_request_irq_typed(unsigned int irq, enum irqreturn (*handler)(int, void *),
				  unsigned long flags, const char *name, void *cookie)
{
	return request_irq(irq, handler, flags, name, cookie);
}

unsigned int rust_helper_cpu_cache_line_size(void)
{
	return cache_line_size();
}

unsigned long rust_helper_spin_lock_saving_irq(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

void rust_helper_spin_unlock_restoring_irq(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

void rust_helper_iowrite64_copy(void __iomem *to, const void *from, size_t count)
{
	__iowrite64_copy(to, from, count);
}

/* A directory like @parent, but a path walk calls @visit before it enters. */
struct dentry *rust_helper_debugfs_create_watched_dir(const char *name, struct dentry *parent,
						      struct vfsmount *(*visit)(struct dentry *, void *),
						      void *data)
{
	struct dentry *dir = debugfs_create_automount(name, parent, visit, data);

	/* debugfs gives an automount point the operations of a directory that stays empty. */
	if (!IS_ERR(dir)) {
		WRITE_ONCE(d_inode(dir)->i_op, d_inode(parent)->i_op);
		WRITE_ONCE(d_inode(dir)->i_fop, d_inode(parent)->i_fop);
		/* Only stat() still reads this, and some tools would not descend. */
		inode_set_flags(d_inode(dir), 0, S_AUTOMOUNT);
	}
	return dir;
}

/* Ends those calls. Returns whether @dir is in use, as it is by a walk that is making one. */
bool rust_helper_debugfs_unwatch(struct dentry *dir)
{
	if (IS_ERR(dir))
		return false;

	guard(spinlock)(&dir->d_lock);
	WRITE_ONCE(dir->d_flags, dir->d_flags & ~DCACHE_NEED_AUTOMOUNT);
	return d_count(dir) > 1;
}

/* lockdep needs a static key for an attribute that is not static itself. */
int rust_helper_device_create_dynamic_file(struct device *dev, struct device_attribute *attr)
{
	sysfs_attr_init(&attr->attr);
	return device_create_file(dev, attr);
}
